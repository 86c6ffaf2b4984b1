package config

import (
	"fmt"
	"slices"
	"strings"
)

// row is one entry of the list of settings.
type row struct{ name, fallback, meaning string }

// section is a heading and its entries.
type section struct {
	title string
	rows  []row
}

// sections lists the settings for people. Those that repeat the webhook's share one entry.
func sections() []section {
	var list []section
	settings := settingsOf(new(Config))
	for i, s := range settings {
		if len(list) == 0 || list[len(list)-1].title != s.section {
			list = append(list, section{title: s.section})
		}
		entry := row{s.name, s.fallback + s.unset, s.help}
		switch {
		case s.like != "" && settings[i-1].like != "":
			continue
		case s.like != "":
			prefix, others := strings.TrimSuffix(settings[i-1].name, "URL"), settings[i:]
			others = others[:slices.IndexFunc(others, func(other setting) bool { return other.like == "" })]
			var names []string
			for _, other := range others {
				names = append(names, other.name)
			}
			entry = row{prefix + "*", "", "As for the webhook: " + strings.Join(names, ", ") + "."}
		case len(s.choices) > 0:
			entry.meaning += " One of " + strings.Join(s.choices, ", ") + "."
		case s.hasFile():
			entry.name += "[_FILE]"
		}
		last := &list[len(list)-1]
		last.rows = append(last.rows, entry)
	}
	return list
}

// Help returns every setting with its default and meaning, for a terminal.
func Help() string {
	var text strings.Builder
	text.WriteString("Settings are environment variables. NAME[_FILE] may be given as NAME, or as the path of a file in NAME_FILE.\n")
	for _, section := range sections() {
		fmt.Fprintf(&text, "\n%s\n", section.title)
		for _, entry := range section.rows {
			text.WriteString("  " + entry.name)
			if entry.fallback != "" {
				text.WriteString("  (" + entry.fallback + ")")
			}
			column := helpWidth
			for word := range strings.FieldsSeq(entry.meaning) {
				if column+1+len(word) > helpWidth {
					text.WriteString("\n     ")
					column = 5
				}
				text.WriteString(" " + word)
				column += 1 + len(word)
			}
			text.WriteString("\n")
		}
	}
	return text.String()
}

const helpWidth = 100
