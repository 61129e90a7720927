package expression

import (
	"maps"
	"slices"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"

	"github.com/waybill/waybill/internal/transform/digest"
	"github.com/waybill/waybill/internal/transform/names"
)

func (r *rewriter) builtin(n *ast.BuiltinNode) ast.Node {
	if n.Name == "now" {
		return r.fail("now() is not allowed: a record is sent again whenever its output differs, and this would differ on every run; compare with a fixed date, or work it out in the dataset's sql")
	}
	if n.Name == "date" && len(n.Arguments) > 1 && isForeignLayout(n.Arguments[1]) {
		return r.fail(wrongLayout, n.Arguments[1])
	}
	if f, ok := replacements[n.Name]; ok {
		if len(n.Arguments) < f.least || len(n.Arguments) > f.most {
			return r.fail("%s cannot take %d arguments", n.Name, len(n.Arguments))
		}
		return r.call(f.call, r.all(n.Arguments...)...)
	}
	own := builtin.Builtins[builtin.Index[n.Name]]
	if len(n.Arguments) == 0 || own.Fast != nil && len(n.Arguments) > 1 {
		return r.fail("%s cannot take %d arguments", n.Name, len(n.Arguments))
	}
	if own.Predicate {
		return r.loop(n)
	}
	if n.Name == "concat" {
		lists := make([]ast.Node, len(n.Arguments))
		for i, argument := range n.Arguments {
			lists[i] = r.list(argument)
		}
		return r.placed(&ast.BuiltinNode{Name: n.Name, Arguments: lists})
	}
	operand, texts := r.rewrite, textFunctions[n.Name]
	if texts > 0 {
		operand = r.text
	}
	return r.unlessNull(operand(n.Arguments[0]), func(first ast.Node) ast.Node {
		arguments := append([]ast.Node{first}, r.all(n.Arguments[1:]...)...)
		for i := 1; i < min(texts, len(arguments)); i++ {
			arguments[i] = r.call(needTextNotNull, arguments[i])
		}
		return &ast.BuiltinNode{Name: n.Name, Arguments: arguments}
	})
}

// list rewrites what must be a list. Null is an empty one.
func (r *rewriter) list(n ast.Node) ast.Node {
	return r.call(func(args ...any) (any, error) { return toList(args[0]) }, r.rewrite(n))
}

const wrongLayout = `%s is not a Go layout; write how 2 January 2006 at 15:04:05 would look, as in "02/01/2006 15:04"`

func isForeignLayout(n ast.Node) bool {
	layout, ok := n.(*ast.StringNode)
	return ok && foreignLayout.MatchString(layout.Value)
}

// unlessNull builds: let v = value; v == nil ? nil : adopt(use(v)).
func (r *rewriter) unlessNull(value ast.Node, use func(ast.Node) ast.Node) ast.Node {
	v := &ast.IdentifierNode{Value: "the value"}
	isNull := r.call(func(args ...any) (any, error) { return args[0] == nil, nil }, v)
	return &ast.VariableDeclaratorNode{
		Name: v.Value, Value: value,
		Expr: &ast.ConditionalNode{Cond: isNull, Exp1: &ast.NilNode{}, Exp2: r.adopted(use(v))},
	}
}

// loop rewrites a builtin that takes a list and an expression for each element.
func (r *rewriter) loop(n *ast.BuiltinNode) ast.Node {
	list := r.list(n.Arguments[0])
	each, rest := ast.Node(&ast.PointerNode{}), []ast.Node(nil)
	if len(n.Arguments) > 1 {
		each, rest = n.Arguments[1], r.all(n.Arguments[2:]...)
	}
	over := func(name string, body ast.Node, rest ...ast.Node) ast.Node {
		return r.placed(&ast.BuiltinNode{Name: name, Arguments: append([]ast.Node{list, body}, rest...)})
	}
	switch n.Name {
	case "map", "reduce":
		return over(n.Name, r.rewrite(each), rest...)
	case "sum":
		return r.call(sum, over("map", r.rewrite(each)))
	case "sortBy", "groupBy":
		pairs := over("map", &ast.ArrayNode{Nodes: []ast.Node{r.rewrite(each), &ast.PointerNode{}}})
		if n.Name == "groupBy" {
			return r.call(groupPairs, pairs)
		}
		return r.call(sortPairs, append([]ast.Node{pairs}, rest...)...)
	default:
		return over(n.Name, r.condition(each))
	}
}

// digest rewrites a call of one of the functions that expr-lang lacks.
func (r *rewriter) digest(n *ast.CallNode) ast.Node {
	name := n.Callee.String()
	encode, ok := digest.Functions[name]
	if !ok {
		return r.fail("there is no function %q%s", name, names.Hint(slices.Concat(builtin.Names, slices.Sorted(maps.Keys(digest.Functions))), name))
	}
	if len(n.Arguments) != 1 {
		return r.fail("%s cannot take %d arguments", name, len(n.Arguments))
	}
	return r.call(orNull(func(args ...any) (any, error) {
		text, err := toText(args[0])
		return encode(text), err
	}), r.rewrite(n.Arguments[0]))
}

// method rewrites a call of anything but a builtin.
func (r *rewriter) method(n *ast.CallNode) ast.Node {
	callee, ok := n.Callee.(*ast.MemberNode)
	if !ok {
		return r.digest(n)
	}
	name := callee.Property.(*ast.StringNode).Value
	if !slices.Contains(methods, name) {
		return r.fail("%s is not a method of dates and durations that an expression can use%s", name, names.Hint(methods, name))
	}
	if name == "Format" && len(n.Arguments) > 0 && isForeignLayout(n.Arguments[0]) {
		return r.fail(wrongLayout, n.Arguments[0])
	}
	// Month and Weekday become numbers, so their names have to be asked for another way.
	if inner, ok := callee.Node.(*ast.CallNode); ok && name == "String" {
		if part, ok := inner.Callee.(*ast.MemberNode); ok && slices.Contains([]string{`"Month"`, `"Weekday"`}, part.Property.String()) {
			return r.fail(`write Format("January") or Format("Monday") for the name of a month or day`)
		}
	}
	return r.unlessNull(r.rewrite(callee.Node), func(value ast.Node) ast.Node {
		method := r.placed(&ast.MemberNode{Node: r.call(receiver, value), Property: callee.Property, Method: true})
		return &ast.CallNode{Callee: method, Arguments: r.all(n.Arguments...)}
	})
}
