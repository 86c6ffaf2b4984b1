// Package proxy wires the parts of kafkapush into its commands, one to a file.
package proxy

import (
	"fmt"
	"log/slog"
	"os"

	"golang.org/x/term"

	"kafkapush/proxy/config"
	"kafkapush/proxy/monitor"
)

// Invocation is what a command is started with.
type Invocation struct {
	Args           []string // after the command's name
	Environ        []string
	Stdout, Stderr *os.File
	Version        string
}

// UsageError is a mistake in the settings or the arguments, for exit status 2.
type UsageError struct{ error }

func (call Invocation) noArgs() error {
	if len(call.Args) > 0 {
		return UsageError{fmt.Errorf("this command takes no arguments, and %q was given; settings are environment variables", call.Args[0])}
	}
	return nil
}

// load reads the settings with one of config's loaders, and sets up the log.
func (call Invocation) load(loader func([]string) (*config.Config, []string, error)) (*config.Config, *monitor.Monitor, error) {
	cfg, warnings, err := loader(call.Environ)
	if err != nil {
		for _, warning := range warnings {
			fmt.Fprintln(call.Stderr, "kafkapush: warning:", warning)
		}
		return nil, nil, UsageError{err}
	}
	options := &slog.HandlerOptions{Level: cfg.Log.Level}
	log := slog.New(slog.NewJSONHandler(call.Stderr, options))
	if cfg.Log.Format == config.LogText || cfg.Log.Format == "" && isTerminal(call.Stderr) {
		log = slog.New(slog.NewTextHandler(call.Stderr, options))
	}
	slog.SetDefault(log)
	for _, warning := range warnings {
		log.Warn(warning)
	}
	return cfg, monitor.New(log), nil
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
