package main

import (
	"net/http"
	"testing"
)

func TestCommandsWorkThroughAServerAndAfterIt(t *testing.T) {
	t.Parallel()
	f := newFolder(t, `
server: {listen: "127.0.0.1:0"}
sources: {drop: {vendor: files, url: .}}
datasets: {users: {source: drop, glob: users.csv, primary_key_column: id}}
`)
	f.Write("users.csv", "id,name\n1,Ada\n")
	s := f.Serve()
	f.OK("run").Says("1 new")
	var got struct{ Dataset struct{ Records int } }
	if status := s.Call(http.MethodGet, "/import/datasets/users", "", &got); status != http.StatusOK || got.Dataset.Records != 1 {
		t.Errorf("got %d and %+v, want one record", status, got)
	}
	f.Run("serve").Exits(1).Says("in use by another Waybill process")
	s.Stop().Exits(0)
	f.OK("run", "--full").Says("succeeded")
}
