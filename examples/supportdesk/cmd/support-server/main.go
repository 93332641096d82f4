// Command support-server serves the example support desk over stdio.
package main

import (
	"log"
	"os"

	"github.com/postern/postern/examples/supportdesk"
)

func main() {
	if err := supportdesk.Serve(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}
