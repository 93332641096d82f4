package sandbox

import (
	"errors"
	"io"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// AttachTerminal gives the program a terminal of its own, if the Spec's input is
// the user's, and relays between the two. The program then has job
// control and window sizes, but cannot type into the user's shell. Call detach
// once the program has ended.
func AttachTerminal(spec *Spec) (detach func(), err error) {
	keyboard, screen := spec.Stdin, spec.Stdin
	if !isTerminal(keyboard) {
		return func() {}, nil
	}
	outer, inner, err := openTerminal()
	if err != nil {
		return nil, err
	}
	modes, err := unix.IoctlGetTermios(int(keyboard.Fd()), getModes)
	if err == nil {
		err = unix.IoctlSetTermios(int(inner.Fd()), setModes, modes)
	}
	var cooked *term.State
	if err == nil {
		cooked, err = term.MakeRaw(int(keyboard.Fd()))
	}
	if err != nil {
		return nil, errors.Join(err, outer.Close(), inner.Close())
	}
	spec.Stdin = inner
	for _, stream := range []**os.File{&spec.Stderr, &spec.Stdout} {
		if isTerminal(*stream) {
			screen, *stream = *stream, inner
		}
	}
	stopResizing := followSize(keyboard, outer)
	shown := make(chan struct{})
	// Either copy ends with an error when a terminal closes.
	go func() { _, _ = io.Copy(outer, keyboard) }()
	go func() { _, _ = io.Copy(screen, outer); close(shown) }()
	return func() {
		inner.Close()
		<-shown
		stopResizing()
		outer.Close()
		_ = term.Restore(int(keyboard.Fd()), cooked) // fails only if the terminal is gone
	}, nil
}

// followSize keeps one terminal's size that of another, until it is stopped.
func followSize(from, to *os.File) (stop func()) {
	resize := func() {
		if size, err := unix.IoctlGetWinsize(int(from.Fd()), unix.TIOCGWINSZ); err == nil {
			_ = unix.IoctlSetWinsize(int(to.Fd()), unix.TIOCSWINSZ, size) // the old size stands
		}
	}
	changes, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(changes, unix.SIGWINCH)
	resize()
	go func() {
		for range changes {
			resize()
		}
		close(done)
	}()
	return func() {
		signal.Stop(changes)
		close(changes)
		<-done
	}
}

// openTerminal returns the two ends of a new pseudo-terminal.
func openTerminal() (outer, inner *os.File, err error) {
	if outer, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, nil, err
	}
	name, err := unlockTerminal(int(outer.Fd()))
	if err == nil {
		inner, err = os.OpenFile(name, os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		return nil, nil, errors.Join(err, outer.Close())
	}
	return outer, inner, nil
}
