package httpapi

import (
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/timerd/timerd/internal/front/web"
	"github.com/timerd/timerd/internal/spelling"
	"github.com/timerd/timerd/internal/timetext"
	"github.com/timerd/timerd/internal/version"
)

// The parts of OpenAPI 3.0 that the API uses.
type (
	document struct {
		OpenAPI    string                          `json:"openapi"`
		Info       map[string]string               `json:"info"`
		Security   []map[string][]string           `json:"security"`
		Paths      map[string]map[string]operation `json:"paths"`
		Components components                      `json:"components"`
	}
	components struct {
		SecuritySchemes map[string]map[string]string `json:"securitySchemes"`
		Schemas         map[string]*schema           `json:"schemas"`
	}
	operation struct {
		ID         string             `json:"operationId"`
		Summary    string             `json:"summary"`
		Parameters []parameter        `json:"parameters,omitempty"`
		Body       *message           `json:"requestBody,omitzero"`
		Responses  map[string]message `json:"responses"`
	}
	parameter struct {
		Name        string  `json:"name"`
		In          string  `json:"in"`
		Required    bool    `json:"required,omitzero"`
		Description string  `json:"description,omitzero"`
		Schema      *schema `json:"schema"`
	}
	message struct {
		Description string                        `json:"description"`
		Content     map[string]map[string]*schema `json:"content"`
	}
	schema struct {
		Ref         string             `json:"$ref,omitzero"`
		Type        string             `json:"type,omitzero"`
		Format      string             `json:"format,omitzero"`
		Description string             `json:"description,omitzero"`
		Nullable    bool               `json:"nullable,omitzero"`
		Properties  map[string]*schema `json:"properties,omitempty"`
		Required    []string           `json:"required,omitempty"`
		Items       *schema            `json:"items,omitzero"`
		Values      *schema            `json:"additionalProperties,omitzero"`
		OneOf       []*schema          `json:"oneOf,omitempty"`
	}
)

var (
	durationType = reflect.TypeFor[timetext.Duration]()
	bytesType    = reflect.TypeFor[[]byte]()
	noneType     = reflect.TypeFor[none]()
)

// describe derives the OpenAPI document from the routes' types, so that the two cannot differ.
func describe() *document {
	doc := &document{
		OpenAPI:  "3.0.3",
		Info:     map[string]string{"title": "timerd", "version": version.String(), "description": "Durable timers. Times are RFC 3339, and durations have units."},
		Security: []map[string][]string{{}, {"token": {}}},
		Paths:    map[string]map[string]operation{},
		Components: components{
			SecuritySchemes: map[string]map[string]string{"token": {"type": "http", "scheme": "bearer"}},
			Schemas:         map[string]*schema{},
		},
	}
	for _, rt := range routes {
		if doc.Paths[rt.path] == nil {
			doc.Paths[rt.path] = map[string]operation{}
		}
		doc.Paths[rt.path][strings.ToLower(rt.method)] = rt.describe(doc.Components.Schemas)
	}
	return doc
}

func (rt route) describe(named map[string]*schema) operation {
	in, out := describer{named, true}, describer{named, false}
	op := operation{ID: rt.name, Summary: rt.summary, Responses: map[string]message{
		"2XX":     messageOf("Done, and durable.", "application/json", out.schemaOf(rt.reply)),
		"default": messageOf("Refused.", "application/problem+json", out.schemaOf(reflect.TypeFor[web.Problem]())),
	}}
	for _, name := range []string{"queue", "id"} {
		if strings.Contains(rt.path, "{"+name+"}") {
			op.Parameters = append(op.Parameters, parameter{name, "path", true, "", &schema{Type: "string"}})
		}
	}
	for _, f := range fieldsOf(rt.query) {
		op.Parameters = append(op.Parameters, parameter{f.name, "query", false, f.Tag.Get("help"), in.schemaOfField(f)})
	}
	if rt.body != noneType {
		op.Body = new(messageOf("Read as JSON, whatever its Content-Type.", "application/json", in.schemaOf(rt.body)))
	}
	return op
}

func messageOf(description, contentType string, s *schema) message {
	return message{description, map[string]map[string]*schema{contentType: {"schema": s}}}
}

// A describer makes the schemas of requests, whose fields are all optional, or else of replies.
type describer struct {
	named   map[string]*schema
	request bool
}

func schemaFor[T any](d describer) *schema { return d.schemaOf(reflect.TypeFor[T]()) }

func (d describer) schemaOf(t reflect.Type) *schema {
	switch t {
	case durationType:
		return &schema{Type: "string", Description: "A duration, such as 90s, 1h30m or 7d."}
	case bytesType:
		return &schema{Type: "string", Format: "byte"}
	case reflect.TypeFor[jsontext.Value]():
		return &schema{Type: "string"}
	case reflect.TypeFor[array[namedMove]]():
		return &schema{Type: "array", Items: schemaFor[namedMove](d)}
	case reflect.TypeFor[newTimers]():
		return &schema{OneOf: []*schema{schemaFor[newTimer](d), {Type: "array", Items: schemaFor[newTimer](d)}}}
	case reflect.TypeFor[scheduled]():
		return &schema{OneOf: []*schema{schemaFor[spelling.Change](d), schemaFor[results](d)}}
	case reflect.TypeFor[queueChange]():
		s := d.objectOf(reflect.TypeFor[spelling.Settings]())
		for _, setting := range s.Properties {
			setting.Nullable = setting.Ref == ""
		}
		s.Properties["paused"] = &schema{Type: "boolean"}
		return s
	}
	switch t.Kind() {
	case reflect.Pointer:
		return d.schemaOf(t.Elem())
	case reflect.String:
		return &schema{Type: "string"}
	case reflect.Bool:
		return &schema{Type: "boolean"}
	case reflect.Float64:
		return &schema{Type: "number", Format: "double"}
	case reflect.Slice:
		return &schema{Type: "array", Items: d.schemaOf(t.Elem())}
	case reflect.Map:
		return &schema{Type: "object", Values: d.schemaOf(t.Elem())}
	case reflect.Struct:
		name := strings.ToUpper(t.Name()[:1]) + t.Name()[1:]
		if d.request && !strings.HasSuffix(name, "Request") {
			name += "Request"
		}
		d.named[name] = d.objectOf(t)
		return &schema{Ref: "#/components/schemas/" + name}
	}
	return &schema{Type: "integer", Format: "int64"}
}

func (d describer) objectOf(t reflect.Type) *schema {
	s := &schema{Type: "object", Properties: map[string]*schema{}}
	for _, f := range fieldsOf(t) {
		s.Properties[f.name] = d.schemaOfField(f)
		viaPointer := len(f.Index) > 1 && t.Field(f.Index[0]).Type.Kind() == reflect.Pointer
		if !d.request && !viaPointer && !strings.Contains(f.options, "omit") {
			s.Required = append(s.Required, f.name)
		}
	}
	return s
}

func (d describer) schemaOfField(f field) *schema {
	s := d.schemaOf(f.Type)
	if slices.Contains(strings.Split(f.options, ","), "string") {
		s = &schema{Type: "string"}
	}
	if help := f.Tag.Get("help"); help != "" && s.Ref == "" && !strings.Contains(help, "--") { // some help is about flags
		s.Description = help
	}
	return s
}
