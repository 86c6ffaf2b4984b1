package webhook_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"kafkapush/proxy/delivery"
	"kafkapush/proxy/httpclient"
	"kafkapush/proxy/record"
	"kafkapush/proxy/webhook"
)

// nowhere accepts a request without sending it.
type nowhere struct{}

var accepted = &httpclient.Response{Status: http.StatusNoContent}

func (nowhere) Do(context.Context, *httpclient.Request) (*httpclient.Response, error) {
	return accepted, nil
}

// orderRecords returns records with a key, two headers and about size bytes of JSON.
func orderRecords(count, size int) (records []record.Record) {
	const item = `{"sku":"A-1029-blue","name":"Enamel mug, large","price":12.50,"count":3},`
	for i := range count {
		value := fmt.Sprintf(`{"id":%d,"customer":"c-%06d","paid":true,"items":[%s{}]}`, i, i, strings.Repeat(item, (size-50)/len(item)))
		records = append(records, record.Record{
			Offset: int64(1e6 + i), Timestamp: sampleTime + int64(i), Key: fmt.Appendf(nil, "c-%06d", i), Value: []byte(value),
			Headers: headers("source", "shop", "tenant", "acme"),
		})
	}
	return records
}

func benchmarkFormats(b *testing.B, url string, transport webhook.Transport) {
	for _, format := range append([]string{"jsonl", "lambda"}, allFormats...) {
		for _, shape := range [][2]int{{500, 200}, {100, 8 << 10}} {
			b.Run(fmt.Sprintf("%s/%dB", format, shape[1]), func(b *testing.B) {
				opts := options(b, url, "WEBHOOK_FORMAT="+format)
				if transport != nil {
					opts.Transport = transport
				}
				client, request, sent := newClient(b, opts), requestFor(orderRecords(shape[0], shape[1])...), 0
				b.ReportAllocs()
				for b.Loop() {
					reply := client.Send(b.Context(), request)
					if reply.Class != delivery.Accepted {
						b.Fatal(reply.Cause)
					}
					sent += reply.Sent
				}
				b.ReportMetric(float64(sent)/b.Elapsed().Seconds(), "records/s")
			})
		}
	}
}

func BenchmarkEncode(b *testing.B) { benchmarkFormats(b, "http://127.0.0.1:1", nowhere{}) }

// BenchmarkPost includes the client and a net/http server.
func BenchmarkPost(b *testing.B) {
	benchmarkFormats(b, serve(b, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }), nil)
}
