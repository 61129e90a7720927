package httpclient

import (
	"context"
	"net"
	"sync"
	"time"
)

// answerWithin is how long a failed write waits for the answer to be read. The
// answer has arrived by then if there is one, so only a stalled reader needs it all.
const answerWithin = 2 * time.Second

// patientConn lets an early answer be heard. A server that refuses a large
// request answers and closes while the body is still being written, and the
// transport reports whichever it notices first, the answer or the failed write.
// So a failed write is held back until the reading is over.
type patientConn struct {
	net.Conn
	over chan struct{}
	once sync.Once
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: time.Minute}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &patientConn{Conn: conn, over: make(chan struct{})}, nil
}

func (c *patientConn) end() { c.once.Do(func() { close(c.over) }) }

func (c *patientConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if err != nil {
		select {
		case <-c.over:
		case <-time.After(answerWithin):
			c.end()
		}
	}
	return n, err
}

func (c *patientConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if err != nil {
		c.end()
	}
	return n, err
}

func (c *patientConn) Close() error {
	c.end()
	return c.Conn.Close()
}
