package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill/waybill/destinations"
)

func isAboutContent(err error) bool {
	return isOneOf(err, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord)
}

// classify answers for an error that is not about a message's content, and so
// always sets the breaker.
func (d *destination) classify(err error, inDoubt bool) destinations.Answer {
	answer := destinations.Answer{Outcome: destinations.Broken, Code: destinations.Unreachable, Message: err.Error(), InDoubt: inDoubt}
	_, isRefusal := errors.AsType[*kerr.Error](err)
	switch {
	case isOneOf(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		answer.Code = destinations.Unauthorized
	case isOneOf(err, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		answer.Code = destinations.Forbidden
	case isOneOf(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID):
		answer.Code, answer.Message = destinations.NotFound, fmt.Sprintf("there is no topic %q; create it, or check the name", d.topic)
	case isRefusal:
		answer.Code = destinations.ServerError
	case isOneOf(err, io.EOF, io.ErrUnexpectedEOF):
		answer.Message = "the broker closed the connection; check that tls and sasl, with its username and password, are what this port expects"
	case isOneOf(err, context.DeadlineExceeded, kgo.ErrRecordTimeout):
		answer.Code = destinations.Timeout
		answer.Message = fmt.Sprintf("no acknowledgement within %s; check that the brokers are up, at the addresses they advertise, and that the topic has enough replicas in sync", d.timeout)
	}
	return answer
}

func isOneOf(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
