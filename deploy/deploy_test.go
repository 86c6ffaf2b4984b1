// Package deploy holds no code. Its tests load the settings in each of its files.
package deploy

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"kafkapush/proxy/config"
)

// supplied stands in for values that a platform fills in from a parameter or a secret.
var supplied = map[string]string{
	"KAFKA_BROKERS": "b-1.mycluster.abc123.c2.kafka.us-east-1.amazonaws.com:9098",
	"WEBHOOK_URL":   "https://handler.example.com/",
}

func TestEachFilesSettingsLoadWithoutWarning(t *testing.T) {
	pair := certificateAndKey(t)
	for pattern, read := range map[string]func(*testing.T, string) []string{
		"providers/*.env":                 envFile,
		"migrate/*.env":                   envFile,
		"compose.yaml":                    composeFile,
		"cloudrun/*.yaml":                 cloudRunFile,
		"ecs/*.yaml":                      ecsFile,
		"helm/kafkapush/ci/*-values.yaml": helmValues,
	} {
		for _, path := range glob(t, pattern) {
			t.Run(path, func(t *testing.T) {
				environ := read(t, path)
				for i, entry := range environ {
					name, _, _ := strings.Cut(entry, "=")
					if strings.HasSuffix(name, "_FILE") {
						environ[i] = name + "=" + mounted(t, name, pair)
					}
				}

				cfg, warnings, err := config.Load(environ)

				require.NoError(t, err)
				assert.Empty(t, warnings)
				assert.True(t, cfg.Pushes())
				assert.True(t, cfg.DeadLetter.IsSet(), "a bad record would hold its partition")
			})
		}
	}
}

func TestPagesNameOnlySettingsAndFilesThatExist(t *testing.T) {
	setting := regexp.MustCompile("`((?:KAFKA|WEBHOOK|BATCH|BUFFER|RETRY|DEAD_LETTER|KEY|VALUE|SCHEMA|CLOUDEVENTS|PRODUCE|LOG|SHUTDOWN)_[A-Z_]+)[`=]")
	link := regexp.MustCompile(`\]\(\.\./deploy/([^)]+)\)`)
	for _, path := range append(glob(t, "../docs/migrate-*.md"), "../docs/deploy.md") {
		text := readFile(t, path)
		for _, match := range setting.FindAllStringSubmatch(text, -1) {
			if match[1] != "PRODUCE_URL" { // the sample handlers' own
				_, warnings, _ := config.Load([]string{match[1] + "=1"})
				assert.NotContains(t, strings.Join(warnings, "\n"), "is not a setting", path)
			}
		}
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(match[1])
			assert.NoError(t, err, path)
		}
	}
}

// envFile reads as `docker run --env-file` does. Settings that are commented out count too.
func envFile(t *testing.T, path string) []string {
	var environ []string
	for _, match := range regexp.MustCompile(`(?m)^#?([A-Z_]+=.*)$`).FindAllStringSubmatch(readFile(t, path), -1) {
		environ = append(environ, match[1])
	}
	return environ
}

func composeFile(t *testing.T, path string) []string {
	file := decode[struct {
		Services map[string]struct{ Environment map[string]string }
	}](t, path)
	return entries(file.Services["kafkapush"].Environment)
}

func cloudRunFile(t *testing.T, path string) (environ []string) {
	type container struct {
		Name string
		Env  []struct{ Name, Value string }
	}
	file := decode[struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []container }
			}
		}
	}](t, path)
	for _, c := range file.Spec.Template.Spec.Containers {
		for _, variable := range c.Env {
			if c.Name == "kafkapush" {
				environ = append(environ, entry(variable.Name, variable.Value))
			}
		}
	}
	return environ
}

func ecsFile(t *testing.T, path string) (environ []string) {
	for _, match := range regexp.MustCompile(`\{Name: (\w+), (?:Value: ([^!}]+)\})?`).FindAllStringSubmatch(readFile(t, path), -1) {
		environ = append(environ, entry(match[1], match[2]))
	}
	return environ
}

func helmValues(t *testing.T, path string) []string {
	type values struct {
		Env       map[string]string
		EnvSecret string `yaml:"envSecret"`
	}
	given := decode[values](t, path)
	environ := append(entries(decode[values](t, "helm/kafkapush/values.yaml").Env), entries(given.Env)...)
	if given.EnvSecret != "" {
		environ = append(environ, entry("KAFKA_SASL_USERNAME", ""), entry("KAFKA_SASL_PASSWORD", ""))
	}
	return environ
}

func entries(variables map[string]string) (environ []string) {
	for name, value := range variables {
		environ = append(environ, entry(name, value))
	}
	return environ
}

func entry(name, value string) string {
	return name + "=" + cmp.Or(value, supplied[name], "some-"+name)
}

// mounted returns a file that suits a _FILE setting.
func mounted(t *testing.T, name string, pair []byte) string {
	path, content := filepath.Join(t.TempDir(), "secret"), []byte("a-mounted-secret-of-some-length\n")
	if strings.Contains(name, "_TLS_") {
		content = pair
	}
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func certificateAndKey(t *testing.T) []byte {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
}

func decode[File any](t *testing.T, path string) (file File) {
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, path)), &file))
	return file
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func glob(t *testing.T, pattern string) []string {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	return paths
}
