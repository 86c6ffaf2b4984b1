package tracing

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"kafkapush/proxy/config"
	"kafkapush/proxy/delivery"
)

// BenchmarkAttempt includes the export. Each record is in a trace of its own.
func BenchmarkAttempt(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	cfg, _, err := config.LoadGroup([]string{"KAFKA_BROKERS=k:9092", "KAFKA_GROUP=g", "OTEL_EXPORTER_OTLP_ENDPOINT=" + server.URL})
	require.NoError(b, err)
	for _, size := range []int{1, 100, 500} {
		b.Run(fmt.Sprint(size, " records"), func(b *testing.B) {
			tracer, err := New(cfg, slog.New(slog.DiscardHandler))
			require.NoError(b, err)
			defer tracer.Close()
			request, start := delivery.Request{Topic: "orders"}, tracer.Attempts(Process)
			for n := range size {
				request.Records = append(request.Records, traced(parentNumber(n+1)))
			}
			b.ReportAllocs()
			for n := 1; b.Loop(); n++ {
				_, end := start(request, request.Records[0].Headers.Trace())
				end(delivery.Reply{Status: http.StatusOK})
				if n%500 == 0 { // or the queue would overflow, and drop the work
					require.NoError(b, tracer.provider.ForceFlush(b.Context()))
				}
			}
		})
	}
}
