// Command release builds Postern's archives, with an SBOM for each and their
// checksums. The same source, version and Go toolchain give the same bytes.
// Run it from the root of the checkout:
//
//	go run ./packaging/release -version v1.2.3
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// shipped lists the files that go into each archive beside the binary.
var shipped = []string{"LICENSE", "README.md", "postern.schema.json", "packaging/postern.service", "packaging/dev.postern.plist"}

func main() {
	version := flag.String("version", "devel", "the version to stamp")
	out := flag.String("out", "dist", "the folder to write to")
	platforms := flag.String("platforms", "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64", "what to build for")
	flag.Parse()
	log.SetFlags(0)
	if err := release(*version, *out, strings.Split(*platforms, ",")); err != nil {
		log.Fatal(err)
	}
}

func release(version, out string, platforms []string) error {
	files := map[string][]byte{}
	for _, platform := range platforms {
		system, arch, _ := strings.Cut(platform, "/")
		name := fmt.Sprintf("postern_%s_%s_%s", version, system, arch)
		binary, err := build(version, system, arch)
		if err != nil {
			return err
		}
		if files[name+".cdx.json"], err = sbom(binary, version); err != nil {
			return err
		}
		if files[name+".tar.gz"], err = archive(name, binary); err != nil {
			return err
		}
	}
	var sums bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(files)) {
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(files[name]), name)
	}
	files["SHA256SUMS"] = sums.Bytes()
	err := os.MkdirAll(out, 0o755)
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(out, name), content, 0o644))
	}
	return err
}

func build(version, system, arch string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "postern-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "postern")
	stamp := "-ldflags=-s -w -X github.com/postern/postern/internal/service.version=" + version
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", stamp, "-o", path, "./cmd/postern")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=", "GOOS="+system, "GOARCH="+arch), os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("building for %s/%s: %w", system, arch, err)
	}
	return os.ReadFile(path)
}

// archive packs the binary and the shipped files, with no owner and no time.
func archive(folder string, binary []byte) ([]byte, error) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	w := tar.NewWriter(zipped)
	add := func(name string, mode int64, content []byte) error {
		header := &tar.Header{Name: folder + "/" + name, Mode: mode, Size: int64(len(content)), ModTime: time.Unix(0, 0)}
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		_, err := w.Write(content)
		return err
	}
	err := add("postern", 0o755, binary)
	for _, path := range shipped {
		content, readErr := os.ReadFile(path)
		err = errors.Join(err, readErr, add(filepath.Base(path), 0o644, content))
	}
	err = errors.Join(err, w.Close(), zipped.Close())
	return packed.Bytes(), err
}
