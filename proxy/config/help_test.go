package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write the tables of docs/settings.md")

func TestSettingsPageIsCurrent(t *testing.T) {
	const path, marker = "../../docs/settings.md", "<!-- The rest is written by: go test ./proxy/config -update -->\n"
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	intro, _, found := strings.Cut(string(page), marker)
	require.True(t, found)

	code := regexp.MustCompile(`[A-Z]+_[A-Z_*]+|\bPORT\b|\{topic\}|#TOPIC|\B\*\B`)
	want := intro + marker
	for _, section := range sections() {
		want += "\n## " + section.title + "\n\n| Variable | Default | Meaning |\n|---|---|---|\n"
		for _, entry := range section.rows {
			want += fmt.Sprintf("| `%s` | %s | %s |\n", entry.name, code.ReplaceAllString(entry.fallback, "`$0`"), code.ReplaceAllString(entry.meaning, "`$0`"))
		}
	}
	if *update {
		page = []byte(want)
		require.NoError(t, os.WriteFile(path, page, 0o644))
	}
	assert.Equal(t, want, string(page), "run: go test ./proxy/config -update")
}

func TestHelpNamesEverySetting(t *testing.T) {
	help := Help()
	for _, s := range settingsOf(new(Config)) {
		assert.Regexp(t, `\b`+s.name+`\b`, help)
		assert.NotEmpty(t, s.help, s.name)
	}
	assert.Contains(t, help, "WEBHOOK_TIMEOUT  (30s)")
}
