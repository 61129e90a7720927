package api

import (
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/waybill/waybill/internal/alerts"
	"github.com/waybill/waybill/internal/config"
	"github.com/waybill/waybill/internal/run"
)

const (
	keyScheme    = "api_key"
	bearerScheme = "bearer"
	ackScheme    = "ack_token"
)

func documentConfig() huma.Config {
	document := huma.DefaultConfig("Waybill", "1")
	document.CreateHooks, document.DocsPath, document.SchemasPath = nil, "", "" // No links in answers, and no page that loads from elsewhere.
	document.Components.Schemas = huma.NewMapRegistry("#/components/schemas/", schemaName)
	document.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[run.Values](), reflect.TypeFor[map[string]any]())
	document.Components.SecuritySchemes = map[string]*huma.SecurityScheme{
		keyScheme:    {Type: "apiKey", In: "header", Name: "X-API-KEY"},
		bearerScheme: {Type: "http", Scheme: "bearer", Description: "The API key"},
		ackScheme:    {Type: "http", Scheme: "bearer", Description: "The ack.token of the batch"},
	}
	document.Security = []map[string][]string{{keyScheme: {}}, {bearerScheme: {}}}
	return document
}

func schemaName(t reflect.Type, hint string) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t {
	case reflect.TypeFor[Error]():
		return "ErrorAnswer"
	case reflect.TypeFor[config.Fault]():
		return "FieldProblem"
	case reflect.TypeFor[alerts.Attempt]():
		return "DeliveryAttempt"
	case reflect.TypeFor[alerts.Data]():
		return "EventData"
	}
	return huma.DefaultSchemaNamer(t, hint)
}

// completeDocument says what huma cannot: that an object which a pointer
// holds may be null.
func completeDocument(document *huma.OpenAPI) {
	registry := document.Components.Schemas
	for name, schema := range registry.Map() {
		t := registry.TypeFromRef("#/components/schemas/" + name)
		if t.Kind() != reflect.Struct {
			continue
		}
		for _, field := range reflect.VisibleFields(t) {
			tag := field.Tag.Get("json")
			if property := schema.Properties[tag]; property != nil && property.Ref != "" && field.Type.Kind() == reflect.Pointer && !strings.Contains(tag, ",") {
				schema.Properties[tag] = &huma.Schema{Description: property.Description, OneOf: []*huma.Schema{{Ref: property.Ref}, {Type: "null"}}}
			}
		}
	}
}
