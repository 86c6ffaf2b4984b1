package testenv

import "syscall"

// dieWithParent covers the ends that run no cleanup: a panic, a timeout, a kill.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
