package main

import (
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"kafkapush/testenv"
)

//go:embed CamelPeer.java
var camelSource string

// camel is Apache Camel, on one of the routes of CamelPeer.java.
type camel struct{ route string }

func (camel) given(o options) bool { return o.camel }

func (c camel) begin(t *trial, job env) (*testenv.Instance, func()) {
	j := t.jvm
	jobFile := j.write("job", fmt.Sprintf("route=%s\nbrokers=%s\ntopic=%s\ngroup=%s\nurl=%s\nport=%s\n", c.route,
		job["KAFKA_BROKERS"], job["KAFKA_TOPICS"]+job["PRODUCE_TOPICS"], job["KAFKA_GROUP"], job["WEBHOOK_URL"], job["PORT"]))
	if j.Instance == nil {
		classpath := filepath.Join(testenv.CamelJars(t), "*") + ":" + j.dir
		out, err := exec.Command("javac", "-proc:none", "-cp", classpath, j.write("CamelPeer.java", camelSource)).CombinedOutput()
		require.NoError(t, err, "%s", out)
		j.start(t, "256m", nil, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath, "CamelPeer", jobFile)
	}
	j.URL = "http://127.0.0.1:" + job["PORT"]
	return j.Instance, func() {
		stopped := len(j.Lines("route stopped"))
		j.write("job", "")
		j.Await("the route's end", func() bool { return len(j.Lines("route stopped")) > stopped })
	}
}
