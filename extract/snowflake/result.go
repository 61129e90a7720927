package snowflake

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/waybill/waybill/extract/internal/sqlsource"
	"github.com/waybill/waybill/internal/outbound/cloudhttp"
)

type rows interface {
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypePrecisionScale
}

// result is a query's rows, which the driver downloads in chunks.
type result struct {
	rows
	ctx context.Context
	// stop ends the downloads, which closing the rows does not.
	stop context.CancelFunc
}

func (s *session) query(ctx context.Context, statement string) (*result, error) {
	ctx, stop := context.WithCancel(ctx)
	opened, err := s.conn.QueryContext(ctx, statement, nil)
	if err != nil {
		defer stop()
		return nil, cmp.Or(ctx.Err(), cloudhttp.WithoutURL(err))
	}
	return &result{opened.(rows), ctx, stop}, nil
}

func (r *result) close() {
	r.stop()
	_ = r.Close()
}

// each returns nil only after as many rows as the server said there are. The
// driver takes a chunk that ends between two of its batches for a whole one.
func (r *result) each(use func([]driver.Value) error) error {
	total, err := r.total()
	if err != nil {
		return err
	}
	values := make([]driver.Value, len(r.Columns()))
	for count := int64(0); r.ctx.Err() == nil; count++ {
		err := r.Next(values)
		switch isEnd := err == io.EOF; { //nolint:errorlint // A wrapped one is a download that failed.
		case isEnd && count == total:
			return nil
		case isEnd:
			return sqlsource.EndedEarly(fmt.Errorf("%d of %d rows arrived", count, total))
		case err != nil:
			return cmp.Or(r.ctx.Err(), sqlsource.EndedEarly(cloudhttp.WithoutURL(err)))
		}
		if err := use(values); err != nil {
			return err
		}
	}
	return r.ctx.Err()
}

// total reads the server's count of rows, which the driver keeps and does not offer.
func (r *result) total() (int64, error) {
	at := reflect.ValueOf(r.rows)
	for _, field := range []string{"ChunkDownloader", "Total"} {
		for at.Kind() == reflect.Pointer || at.Kind() == reflect.Interface {
			at = at.Elem()
		}
		if at.Kind() == reflect.Struct {
			at = at.FieldByName(field)
		}
	}
	if !at.CanInt() {
		return 0, errors.New("this version of the Snowflake driver does not show whether a result is whole")
	}
	return at.Int(), nil
}
