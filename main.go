// Command kafkapush pushes Kafka records to a webhook, and takes records for Kafka on POST /produce.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"kafkapush/proxy"
)

// version is stamped in by the linker for a release.
var version = "dev"

var commands = map[string]func(context.Context, proxy.Invocation) error{
	"":        proxy.Run,
	"dev":     proxy.Dev,
	"check":   proxy.Check,
	"status":  proxy.Status,
	"redrive": proxy.Redrive,
	"seek":    proxy.Seek,
	"health":  proxy.Health,
	"help":    proxy.Help,
	"h":       proxy.Help,
	"version": proxy.Version,
}

func main() {
	call := proxy.Invocation{Environ: os.Environ(), Stdout: os.Stdout, Stderr: os.Stderr, Version: version}
	var name string
	if len(os.Args) > 1 {
		name, call.Args = os.Args[1], os.Args[2:]
	}
	command := commands[strings.ToLower(strings.TrimLeft(name, "-"))]
	if command == nil {
		fmt.Fprintf(os.Stderr, "kafkapush: there is no command %q; `kafkapush help` lists them\n", name)
		os.Exit(2)
	}

	// Go follows a container's CPU limit by itself, but not its memory limit.
	_, _ = memlimit.Set() // fails only where there is no cgroup

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := command(ctx, call)
	stop()
	if err == nil || errors.Is(err, proxy.ErrHelpShown) {
		return
	}
	fmt.Fprintln(os.Stderr, "kafkapush:", err)
	if errors.As(err, new(proxy.UsageError)) {
		os.Exit(2)
	}
	os.Exit(1)
}
