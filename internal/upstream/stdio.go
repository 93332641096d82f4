package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/postern/postern/internal/limits"
	"github.com/postern/postern/internal/wire"
)

// A stdioTransport talks to a process. No caller waits on the pipe itself, so a
// server that stops reading holds up nobody past their deadline.
type stdioTransport struct {
	link    *link
	process Process
	stdin   syscall.RawConn // nil unless it is a pipe
	writing chan struct{}   // full while a line is being written
	exited  chan struct{}
}

func connectStdio(l *link, p Process) {
	t := &stdioTransport{link: l, process: p, writing: make(chan struct{}, 1), exited: make(chan struct{})}
	if pipe, ok := p.Stdin().(*os.File); ok {
		t.stdin, _ = pipe.SyscallConn() // fails only for a nil file
	}
	l.transport = t
	var exit error
	stdoutEnded, stderrEnded := make(chan struct{}), make(chan struct{})
	go func() { exit = p.Wait(); close(t.exited) }()
	go func() { t.read(); close(stdoutEnded) }()
	go func() {
		if stderr := p.Stderr(); stderr != nil {
			l.out.drain(stderr)
		}
		close(stderrEnded)
	}()
	// The last reply may still be in the pipe when the process exits, and a child
	// of the process may hold the pipe open for ever.
	go func() {
		select {
		case <-t.exited:
		case <-stdoutEnded:
		}
		within(limits.ServerStop, stdoutEnded, stderrEnded, t.exited)
		select {
		case <-t.exited:
			if exit != nil {
				l.fail(fmt.Errorf("the server exited: %w", exit))
			}
			l.fail(errors.New("the server exited"))
		default:
			l.fail(errors.New("the server closed its output"))
		}
	}()
}

func (t *stdioTransport) read() {
	lines := wire.NewLineReader(t.process.Stdout())
	for {
		line, err := lines.Next()
		if err != nil && !errors.Is(err, wire.ErrTooLarge) {
			return
		}
		t.link.receive(line, err, nil)
	}
}

func (t *stdioTransport) start(ctx context.Context, x *exchange) error {
	return t.write(ctx, append(wire.AppendRequest(nil, x.wireID(), x.method, x.params), '\n'), x)
}

func (t *stdioTransport) send(ctx context.Context, message []byte) error {
	return t.write(ctx, append(message, '\n'), nil)
}

// write sends a line, which is x's request unless x is nil. After an error, none
// of it was sent.
func (t *stdioTransport) write(ctx context.Context, line []byte, x *exchange) error {
	if err := t.takeTurn(ctx); err != nil {
		return unsent{err}
	}
	if n := t.writeWhatFits(line); n < len(line) {
		go t.finish(line, n, x)
	} else {
		<-t.writing
	}
	return nil
}

func (t *stdioTransport) takeTurn(ctx context.Context) error {
	if t.link.ctx.Err() != nil {
		return context.Cause(t.link.ctx)
	}
	select {
	case t.writing <- struct{}{}:
		return nil
	default:
	}
	select {
	case t.writing <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-t.link.ctx.Done():
		return context.Cause(t.link.ctx)
	case <-time.After(limits.ServerStall):
		return errStalled
	}
}

// writeWhatFits does not wait for room. Any error is left for finish to meet.
func (t *stdioTransport) writeWhatFits(line []byte) (n int) {
	if t.stdin != nil {
		_ = t.stdin.Write(func(fd uintptr) bool {
			n, _ = syscall.Write(int(fd), line)
			return true
		})
	}
	return max(n, 0)
}

// finish writes the rest of a line. If it cannot, no other line gets a turn.
func (t *stdioTransport) finish(line []byte, written int, x *exchange) {
	n, err := t.process.Stdin().Write(line[written:])
	if err == nil {
		<-t.writing
		return
	}
	if written+n == 0 && x != nil {
		t.link.mu.Lock()
		x.unwritten = true
		t.link.mu.Unlock()
	}
	// Usually the process is exiting, and that is the better explanation.
	sleep(t.link.ctx, 2*limits.ServerStop)
	t.link.fail(errors.New("the server closed its input"))
}

func (t *stdioTransport) close() {
	t.process.Stdin().Close()
	within(limits.ServerStop, t.exited)
	t.process.Kill()
	within(limits.ServerStall, t.exited)
	for _, r := range []io.Reader{t.process.Stdout(), t.process.Stderr()} {
		if c, ok := r.(io.Closer); ok {
			c.Close()
		}
	}
}

// within waits until all the channels are closed, or for d.
func within(d time.Duration, channels ...<-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	for _, c := range channels {
		select {
		case <-c:
		case <-timer.C:
			return
		}
	}
}
