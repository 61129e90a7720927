package template

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	gotemplate "text/template"
	"text/template/parse"
)

// maxSource is the longest template, in bytes.
const maxSource = 256 << 10

// compile parses a template and lists the top-level fields that it reads.
func compile(part Part, text string) (*Template, []string, error) {
	if len(text) > maxSource {
		return nil, nil, fmt.Errorf("the template is longer than %d KiB", maxSource>>10)
	}
	program, err := gotemplate.New(part.String()).Funcs(functions).Parse(text)
	if err != nil {
		return nil, nil, err
	}
	if len(program.Templates()) > 1 {
		return nil, nil, errors.New("define and block are not supported; write the text in place")
	}
	steps, simple := stepsOf(program.Root)
	r := rewriter{part: part}
	r.list(program.Root, true)
	if simple {
		return &Template{part: part, steps: steps}, r.used, r.err
	}
	return &Template{part: part, program: program.Funcs(rewrittenFunctions)}, r.used, r.err
}

// rewrittenFunctions are called by rewritten trees alone.
var rewrittenFunctions = gotemplate.FuncMap{
	"_field": lookup,
	"_range": rangeable,
	"_write": func(out *output, label string, value any) (string, error) { return "", out.value(label, value) },
}

// rewriter turns {{.a.b}} into {{(_field . "a" "b") | _write $ ".a.b"}}, so
// that we find every field and write every value ourselves.
type rewriter struct {
	part Part
	used []string
	err  error
}

// list rewrites nodes; atTop says that their dot is still the whole data.
func (r *rewriter) list(list *parse.ListNode, atTop bool) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		switch n := node.(type) {
		case *parse.ActionNode:
			label := labelOf(n.Pipe)
			r.pipe(n.Pipe, atTop)
			if len(n.Pipe.Decl) == 0 {
				r.dropEscaper(n.Pipe)
				n.Pipe.Cmds = append(n.Pipe.Cmds, call("_write", variable("$"), label))
			}
		case *parse.IfNode:
			r.branch(&n.BranchNode, atTop, atTop)
		case *parse.WithNode:
			r.branch(&n.BranchNode, atTop, false)
		case *parse.RangeNode:
			r.branch(&n.BranchNode, atTop, false)
			n.Pipe.Cmds = append(n.Pipe.Cmds, call("_range", nil))
		case *parse.TemplateNode:
			r.err = errors.New("template is not supported; write the text in place")
		}
	}
}

func (r *rewriter) branch(n *parse.BranchNode, atTop, bodyAtTop bool) {
	r.pipe(n.Pipe, atTop)
	r.list(n.List, bodyAtTop)
	r.list(n.ElseList, atTop)
}

func (r *rewriter) pipe(pipe *parse.PipeNode, atTop bool) {
	for _, command := range pipe.Cmds {
		for i, arg := range command.Args {
			command.Args[i] = r.argument(arg, atTop)
		}
	}
}

func (r *rewriter) argument(node parse.Node, atTop bool) parse.Node {
	var from parse.Node
	var path []string
	switch n := node.(type) {
	case *parse.PipeNode:
		r.pipe(n, atTop)
	case *parse.FieldNode:
		from, path = &parse.DotNode{NodeType: parse.NodeDot}, n.Ident
	case *parse.VariableNode:
		from, path, atTop = variable(n.Ident[0]), n.Ident[1:], n.Ident[0] == "$"
	case *parse.ChainNode:
		from, path, atTop = r.argument(n.Node, atTop), n.Field, false
	}
	if len(path) == 0 {
		return node
	}
	if atTop {
		r.used = append(r.used, path[0])
	}
	return &parse.PipeNode{NodeType: parse.NodePipe, Cmds: []*parse.CommandNode{call("_field", from, path...)}}
}

// dropEscaper keeps a habitual urlquery in a URI from encoding twice.
func (r *rewriter) dropEscaper(pipe *parse.PipeNode) {
	last, ok := pipe.Cmds[len(pipe.Cmds)-1].Args[0].(*parse.IdentifierNode)
	if ok && r.part == URI && last.Ident == "urlquery" {
		last.Ident = "print"
	}
}

// labelOf names an action in errors. It quotes no literal, which may be secret.
func labelOf(pipe *parse.PipeNode) string {
	if field, ok := pipe.Cmds[0].Args[0].(*parse.FieldNode); ok {
		return field.String()
	}
	return "a value"
}

func variable(name string) parse.Node {
	return &parse.VariableNode{NodeType: parse.NodeVariable, Ident: []string{name}}
}

// call makes a command from a function, a first argument or nil, and strings.
func call(function string, first parse.Node, rest ...string) *parse.CommandNode {
	args := []parse.Node{parse.NewIdentifier(function)}
	if first != nil {
		args = append(args, first)
	}
	for _, text := range rest {
		args = append(args, &parse.StringNode{NodeType: parse.NodeString, Quoted: strconv.Quote(text), Text: text})
	}
	return &parse.CommandNode{NodeType: parse.NodeCommand, Args: args}
}

// step is literal text, {{.a.b}} or {{json .a.b}}.
type step struct {
	text   []byte
	path   []string
	label  string
	asJSON bool
}

// stepsOf reports false if the template does more than steps can.
func stepsOf(root *parse.ListNode) ([]step, bool) {
	var steps []step
	for _, node := range root.Nodes {
		if text, ok := node.(*parse.TextNode); ok {
			steps = append(steps, step{text: text.Text})
			continue
		}
		action, ok := node.(*parse.ActionNode)
		if !ok || len(action.Pipe.Decl) > 0 || len(action.Pipe.Cmds) > 1 {
			return nil, false
		}
		args := action.Pipe.Cmds[0].Args
		asJSON := len(args) == 2 && args[0].String() == "json"
		field, ok := args[len(args)-1].(*parse.FieldNode)
		if !ok || (len(args) > 1 && !asJSON) {
			return nil, false
		}
		steps = append(steps, step{path: field.Ident, label: "." + strings.Join(field.Ident, "."), asJSON: asJSON})
	}
	return steps, true
}

func (s step) run(out *output) error {
	if s.path == nil {
		_, err := out.Write(s.text)
		return err
	}
	value, err := lookup(out, s.path...)
	// Between JSON tokens a value is written as JSON in any case.
	if err == nil && s.asJSON && !out.betweenTokens() {
		value, err = toJSON(value)
	}
	if err != nil {
		return err
	}
	return out.value(s.label, value)
}
