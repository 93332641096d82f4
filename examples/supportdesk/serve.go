package supportdesk

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
)

type object = map[string]any

type request struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Name      string    `json:"name"`
		Arguments arguments `json:"arguments"`
	} `json:"params"`
}

// Serve speaks MCP 2025-11-25 over stdio until in ends.
func Serve(in io.Reader, out io.Writer) error {
	decoder, encoder := json.NewDecoder(in), json.NewEncoder(out)
	for {
		var r request
		if err := decoder.Decode(&r); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if r.ID == nil {
			continue
		}
		reply := object{"jsonrpc": "2.0", "id": r.ID}
		if result := answer(r); result != nil {
			reply["result"] = result
		} else {
			reply["error"] = object{"code": -32601, "message": "no such method or tool"}
		}
		if err := encoder.Encode(reply); err != nil {
			return err
		}
	}
}

func answer(r request) object {
	switch r.Method {
	case "initialize":
		return object{"protocolVersion": "2025-11-25", "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "support-desk", "version": "1"}}
	case "ping":
		return object{}
	case "tools/list":
		var definitions []object
		for _, t := range tools {
			definitions = append(definitions, t.definition())
		}
		return object{"tools": definitions}
	case "tools/call":
		if i := slices.IndexFunc(tools, func(t tool) bool { return t.name == r.Params.Name }); i >= 0 {
			return result(tools[i].run(r.Params.Arguments))
		}
	}
	return nil
}

func (t tool) definition() object {
	properties := object{}
	for name, jsonType := range t.parameters {
		properties[name] = object{"type": jsonType}
	}
	required := append([]string{}, slices.Sorted(maps.Keys(properties))...)
	return object{"name": t.name, "description": t.description, "inputSchema": object{"type": "object", "properties": properties, "required": required}}
}

func result(value any, err error) object {
	text, isText := value.(string)
	if !isText && err == nil {
		var encoded []byte
		encoded, err = json.Marshal(value)
		text = string(encoded)
	}
	if err != nil {
		text = err.Error()
	}
	return object{"content": []object{{"type": "text", "text": text}}, "isError": err != nil}
}
