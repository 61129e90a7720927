package expression

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// toList takes null as an empty list.
func toList(value any) ([]any, error) {
	if list, ok := value.([]any); ok || value == nil {
		return list, nil
	}
	return nil, fmt.Errorf("%s is not a list", describe(value))
}

// present opens the lists among the arguments of an aggregate, and drops nulls.
func present(args []any) []any {
	var values []any
	for _, arg := range args {
		if list, ok := arg.([]any); ok {
			values = append(values, present(list)...)
		} else if arg != nil {
			values = append(values, arg)
		}
	}
	return values
}

func sum(args ...any) (total any, err error) {
	total = 0
	for _, value := range present(args) {
		if total, err = calculate("+", total, value); err != nil {
			return nil, err
		}
	}
	return total, nil
}

func mean(args ...any) (any, error) {
	values := present(args)
	total, err := sum(values...)
	if err != nil || len(values) == 0 {
		return nil, err
	}
	return calculate("/", total, len(values))
}

func median(args ...any) (any, error) {
	values := present(args)
	if err := order(values, itself, nil); err != nil || len(values) == 0 {
		return nil, err
	}
	return mean(values[(len(values)-1)/2], values[len(values)/2])
}

// extreme is min for -1 and max for 1.
func extreme(sign int) function {
	return func(args ...any) (best any, _ error) {
		for _, value := range present(args) {
			if best == nil {
				best = value
			} else if order, err := compare(value, best); err != nil {
				return nil, err
			} else if order == sign {
				best = value
			}
		}
		return best, nil
	}
}

func itself(value any) any { return value }

// order sorts in place, with nulls last. The direction is optional.
func order(list []any, key func(any) any, direction []any) (err error) {
	sign := 1
	if len(direction) > 0 && direction[0] == "desc" {
		sign = -1
	} else if len(direction) > 0 && direction[0] != "asc" {
		return fmt.Errorf(`the order is "asc" or "desc", not %s`, describe(direction[0]))
	}
	slices.SortStableFunc(list, func(a, b any) int {
		switch a, b = key(a), key(b); {
		case a == nil && b == nil:
			return 0
		case a == nil:
			return 1
		case b == nil:
			return -1
		}
		result, mismatch := compare(a, b)
		err = cmp.Or(err, mismatch)
		return sign * result
	})
	return err
}

func sortList(args ...any) (any, error) {
	list, err := toList(args[0])
	if err != nil {
		return nil, err
	}
	list = slices.Clone(list)
	return list, order(list, itself, args[1:])
}

// sortPairs is sortBy, given a fresh list of [key, element].
func sortPairs(args ...any) (any, error) {
	pairs := args[0].([]any)
	err := order(pairs, func(pair any) any { return pair.([]any)[0] }, args[1:])
	for i, pair := range pairs {
		pairs[i] = pair.([]any)[1]
	}
	return pairs, err
}

// groupPairs is groupBy, given a list of [key, element].
func groupPairs(args ...any) (any, error) {
	groups := map[string]any{}
	for _, pair := range args[0].([]any) {
		name, err := toText(pair.([]any)[0])
		if err != nil {
			return nil, err
		}
		group, _ := groups[name].([]any)
		groups[name] = append(group, pair.([]any)[1])
	}
	return groups, nil
}

func uniq(args ...any) (any, error) {
	list, err := toList(args[0])
	seen, distinct := map[string]bool{}, []any{}
	for _, element := range list {
		same := element
		if n, ok := element.(number); ok {
			if same, err = calculate("+", n, 0); err != nil { // 1.50 is 1.5
				return nil, err
			}
		}
		key, err := appendResult(nil, same)
		if err != nil {
			return nil, err
		}
		if !seen[string(key)] {
			seen[string(key)], distinct = true, append(distinct, element)
		}
	}
	return distinct, err
}

// join leaves out nulls.
func join(args ...any) (any, error) {
	list, err := toList(args[0])
	if err != nil {
		return nil, err
	}
	glue := ""
	if len(args) == 2 {
		if glue, err = toText(args[1]); err != nil {
			return nil, err
		}
	}
	parts, size := make([]string, 0, len(list)), 0
	for _, element := range list {
		if element == nil {
			continue
		}
		part, err := toText(element)
		if err != nil {
			return nil, err
		}
		if size += len(part) + len(glue); size > maxSize {
			return nil, errTooLarge
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, glue), nil
}
