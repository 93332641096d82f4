package launch

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// digestCache remembers digests by file identity, so that a start costs a stat
// for each file and not a read. The identity includes the time of the last
// change of any kind, which only the kernel sets.
type digestCache struct {
	known sync.Map // path to digestEntry
}

type digestEntry struct{ identity, digest string }

// clockTick is more than the step of the clock that stamps files. A file changed
// more recently than that could change again and keep its stamp.
const clockTick = 20 * time.Millisecond

// identify writes a file's identity, and reports whether it can be relied on.
func identify(w io.Writer, stat *unix.Stat_t) (settled bool) {
	fmt.Fprintln(w, stat.Dev, stat.Ino, stat.Size, stat.Mode, stat.Mtim.Nano(), stat.Ctim.Nano())
	tick := clockTick
	if stat.Ctim.Nsec == 0 { // a file system that keeps whole seconds, or pairs of them
		tick += 2 * time.Second
	}
	return time.Since(time.Unix(stat.Ctim.Unix())) > tick
}

func (c *digestCache) cached(path string, identity []byte, settled bool, compute func(io.Writer) error) (string, error) {
	if entry, ok := c.known.Load(path); ok && entry.(digestEntry).identity == string(identity) {
		return entry.(digestEntry).digest, nil
	}
	hash := sha256.New()
	if err := compute(hash); err != nil {
		return "", err
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	if settled {
		c.known.Store(path, digestEntry{string(identity), digest})
	}
	return digest, nil
}

func copyFile(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

// file returns the SHA-256 of a file's content.
func (c *digestCache) file(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: path, Err: err}
	} else if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return "", fmt.Errorf("%s is not a file", path)
	}
	identity := sha256.New()
	settled := identify(identity, &stat)
	return c.cached(path, identity.Sum(nil), settled, func(w io.Writer) error { return copyFile(w, path) })
}

// tree returns a digest of the names, links and content beneath a folder.
func (c *digestCache) tree(root string) (string, error) {
	type entry struct {
		path string
		kind fs.FileMode
		size int64
	}
	var entries []entry
	identity, settled := sha256.New(), true
	err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &stat)
		}
		if err == nil {
			settled = identify(identity, &stat) && settled
			entries = append(entries, entry{path, d.Type(), stat.Size})
		}
		return err
	})
	if err != nil {
		return "", err
	}
	return c.cached(root, identity.Sum(nil), settled, func(w io.Writer) (err error) {
		for _, e := range entries {
			fmt.Fprintf(w, "%q %d\n", e.path[len(root):], e.kind)
			if e.kind.IsRegular() {
				fmt.Fprintln(w, e.size)
				err = copyFile(w, e.path)
			} else if e.kind == fs.ModeSymlink {
				var target string
				target, err = os.Readlink(e.path)
				fmt.Fprintf(w, "%q\n", target)
			}
			if err != nil {
				break
			}
		}
		return err
	})
}
