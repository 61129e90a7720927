package format

import (
	"errors"
	"fmt"

	"github.com/parquet-go/parquet-go/deprecated"
	meta "github.com/parquet-go/parquet-go/format"

	"github.com/waybill/waybill/schemas"
)

type shape int

const (
	leafShape shape = iota
	structShape
	// wrapperShape stands for its only child: the two upper levels of a list.
	wrapperShape
	mapShape
)

// node is a field of a Parquet schema.
type node struct {
	name     string
	shape    shape
	repeated bool
	// The levels from which a value has this node, and repeats it.
	definition, repetition int
	// Its leaves are the columns from first up to end.
	first, end int
	children   []*node
	leaf
}

func (n *node) columnType() schemas.Type {
	if n.shape != leafShape || n.repeated {
		return schemas.JSON
	}
	return n.kind
}

// newSchema builds the tree whose nodes are listed depth first.
func newSchema(elements []meta.SchemaElement) (*node, error) {
	if len(elements) < 2 {
		return nil, errors.New("has no columns; export it again")
	}
	b := schemaBuilder{rest: elements}
	return b.node(node{}, 0)
}

type schemaBuilder struct {
	rest   []meta.SchemaElement
	leaves int
}

func (b *schemaBuilder) node(parent node, depth int) (*node, error) {
	switch {
	case len(b.rest) == 0:
		return nil, damaged(errors.New("its schema ends early"))
	case depth > schemas.MaxDepth:
		return nil, fmt.Errorf("its columns nest more than %d levels deep; flatten them", schemas.MaxDepth)
	case b.leaves == maxColumns:
		return nil, errTooManyColumns
	}
	e := b.rest[0]
	b.rest = b.rest[1:]
	n := &node{name: e.Name, definition: parent.definition, repetition: parent.repetition, first: b.leaves}
	if depth > 0 && e.RepetitionType.V != meta.Required {
		n.definition++
		if n.repeated = e.RepetitionType.V == meta.Repeated; n.repeated {
			n.repetition++
		}
	}
	if e.NumChildren.V <= 0 {
		b.leaves++
		n.end = b.leaves
		var err error
		if n.leaf, err = newLeaf(e); err != nil {
			return nil, fmt.Errorf("column %q %w", e.Name, err)
		}
		return n, nil
	}
	for range e.NumChildren.V {
		child, err := b.node(*n, depth+1)
		if err != nil {
			return nil, err
		}
		n.children = append(n.children, child)
	}
	n.shape, n.end = structShape, b.leaves
	if _, variant := e.LogicalType.Value.(*meta.VariantType); variant {
		return nil, fmt.Errorf("column %q is a VARIANT, which cannot be read; export it as JSON", e.Name)
	}
	if only := n.children[0]; depth > 0 && len(n.children) == 1 && only.repeated {
		_, isList := e.LogicalType.Value.(*meta.ListType)
		_, isMap := e.LogicalType.Value.(*meta.MapType)
		isMap = isMap || converted(e, deprecated.Map) || converted(e, deprecated.MapKeyValue)
		switch {
		case isMap && len(only.children) == 2:
			n.shape = mapShape
		case isMap, isList, converted(e, deprecated.List):
			n.shape = wrapperShape
			// Older writers leave out the middle level, and mark that by name.
			if len(only.children) == 1 && !only.children[0].repeated && only.name != "array" && only.name != n.name+"_tuple" {
				only.shape = wrapperShape
			}
		}
	}
	return n, nil
}

func converted(e meta.SchemaElement, t deprecated.ConvertedType) bool {
	return e.ConvertedType.Valid && e.ConvertedType.V == t
}
