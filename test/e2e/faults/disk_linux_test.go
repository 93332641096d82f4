package faults

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/test/rig"
)

// A limit on the size of the service's files makes its writes fail as a full
// disk does, and needs no privilege.
func TestAFullDisk(t *testing.T) {
	t.Parallel()
	h := start(t, "10m")
	h.outage("disk is full", func() func() {
		wal, err := os.Stat(h.database() + "-wal")
		must(t, err)
		var was unix.Rlimit
		must(t, unix.Prlimit(h.PID(), unix.RLIMIT_FSIZE, nil, &was))
		must(t, unix.Prlimit(h.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(wal.Size()) / 2, Max: was.Max}, nil))
		return func() { must(t, unix.Prlimit(h.PID(), unix.RLIMIT_FSIZE, &was, nil)) }
	})
}

var due = flag.Int64("due", 25, "the MiB that are due in TestRetentionOnANearlyFullDisk; three fifths as much is free")

// moveToSmallDisk puts the state folder on a file system of its own, with some bytes free.
func (h *harness) moveToSmallDisk(free int64) {
	saved := filepath.Join(h.T.TempDir(), "state")
	must(h.T, exec.Command("cp", "-a", h.Home, saved).Run())
	if err := unix.Mount("tmpfs", h.Home, "tmpfs", 0, "mode=700"); err != nil {
		h.T.Skip("mounting a small file system takes root: ", err)
	}
	h.T.Cleanup(func() { must(h.T, unix.Unmount(h.Home, unix.MNT_DETACH)) })
	must(h.T, exec.Command("cp", "-a", saved+"/.", h.Home).Run())
	var disk unix.Statfs_t
	must(h.T, unix.Statfs(h.Home, &disk))
	must(h.T, unix.Mount("", h.Home, "", unix.MS_REMOUNT, fmt.Sprint("size=", int64(disk.Blocks-disk.Bfree)*disk.Bsize+free)))
}

func TestRetentionOnANearlyFullDisk(t *testing.T) {
	for name, prepare := range map[string]string{"a new file": "SELECT 1", "a file of the first release": "PRAGMA auto_vacuum = NONE; VACUUM"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := start(t, "10m")
			h.hoard(h.agent, int(*due))
			h.keepNothing()
			h.Stop()
			h.alter(prepare)
			full := h.diskSize()
			h.moveToSmallDisk(*due << 20 * 3 / 5)
			h.Serve()
			defer h.Stop()
			rig.Eventually(t, fmt.Sprint("the files to shrink from ", full), func() bool {
				if !h.works("change") {
					t.Error("a call was refused meanwhile")
				}
				return h.diskSize() < full-*due<<20*4/5
			})
			if out := h.Run("status"); strings.Contains(out.Stdout+out.Stderr, "retention") {
				t.Errorf("afterwards: %+v", out)
			}
			h.audit()
		})
	}
}
