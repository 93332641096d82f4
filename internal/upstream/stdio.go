package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/postern/postern/internal/limits"
	"github.com/postern/postern/internal/wire"
)

// A stdioTransport talks to a process. Only its own goroutine writes to the
// pipe, so a server that stops reading holds up nobody past their deadline.
type stdioTransport struct {
	link    *link
	process Process
	lines   chan outgoing // unbuffered: a line that was not taken was not sent
	exited  chan struct{}
}

type outgoing struct {
	line     []byte
	exchange *exchange // nil unless the line is a request
}

func connectStdio(l *link, p Process) {
	t := &stdioTransport{link: l, process: p, lines: make(chan outgoing), exited: make(chan struct{})}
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
	go t.write()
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

func (t *stdioTransport) write() {
	for {
		select {
		case <-t.link.ctx.Done():
			return
		case out := <-t.lines:
			n, err := t.process.Stdin().Write(out.line)
			if err == nil {
				continue
			}
			if n == 0 && out.exchange != nil {
				t.link.mu.Lock()
				out.exchange.unwritten = true
				t.link.mu.Unlock()
			}
			// Usually the process is exiting, and that is the better explanation.
			sleep(t.link.ctx, 2*limits.ServerStop)
			t.link.fail(errors.New("the server closed its input"))
			return
		}
	}
}

func (t *stdioTransport) start(ctx context.Context, x *exchange) error {
	return t.hand(ctx, outgoing{append(wire.AppendRequest(nil, x.wireID(), x.method, x.params), '\n'), x})
}

func (t *stdioTransport) send(ctx context.Context, message []byte) error {
	return t.hand(ctx, outgoing{line: append(message, '\n')})
}

func (t *stdioTransport) hand(ctx context.Context, out outgoing) error {
	select {
	case t.lines <- out:
		return nil
	default:
	}
	select {
	case t.lines <- out:
		return nil
	case <-ctx.Done():
		return unsent{context.Cause(ctx)}
	case <-t.link.ctx.Done():
		return unsent{context.Cause(t.link.ctx)}
	case <-time.After(limits.ServerStall):
		return unsent{errStalled}
	}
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
