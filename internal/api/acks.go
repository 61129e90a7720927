package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/waybill/waybill/destinations"
	"github.com/waybill/waybill/internal/run"
)

// Acknowledged is the data of the answer to posted acknowledgements.
type Acknowledged struct {
	Received int `json:"received" doc:"How many records were named"`
}

type postedAcks struct {
	ByID
	Body destinations.Acknowledgements
}

// ackStream is the context key of the stream that a request's token names.
type ackStream struct{}

func (a *API) authorizeAck(ctx huma.Context) (huma.Context, *Error) {
	tokens, err := a.Keys.AckTokens()
	if err != nil {
		return ctx, newError(http.StatusServiceUnavailable, "", "the token cannot be checked now; post again later")
	}
	stream, ok := tokens.Check(bearer(ctx.Header("Authorization")), ctx.Param("id"))
	if !ok {
		return ctx, newError(http.StatusUnauthorized, "", "give this batch's ack.token as Authorization: Bearer TOKEN")
	}
	return huma.WithValue(ctx, ackStream{}, stream), nil
}

func (a *API) routeAcks() {
	acks := op("POST /import/batches/{id}/acknowledgements", "acknowledge-batch", "Tell the outcome of single records in a batch")
	acks.Security, acks.MaxBodyBytes = []map[string][]string{{ackScheme: {}}}, maxAckBody
	route(a, acks, func(ctx context.Context, in *postedAcks) (*one[Acknowledged], error) {
		stream, _ := ctx.Value(ackStream{}).(string)
		err := a.Engine.Acknowledge(ctx, stream, run.PostedAcks{BatchID: in.ID, Acknowledgements: in.Body})
		return answer(Acknowledged{len(in.Body.Records)}, err)
	})
}
