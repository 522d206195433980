// A recent etcd, which neither Debian nor conda-forge has. scripts/install-interop.sh builds it from its Go modules.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
