// Package contract reads the command line that test/clients/programs.ts describes.
package contract

import (
	"log"
	"os"
	"strconv"
)

type Call struct {
	Action, Address, Topic, Group, Protocol, Mode string
	Values                                        []string
	Count                                         int
}

func Parse() Call {
	args := os.Args[1:]
	call := Call{Action: args[0], Address: args[1], Topic: args[2]}
	if call.Action == "produce" {
		call.Values = args[3:]
	} else {
		call.Group, call.Count, call.Protocol, call.Mode = args[3], Must(strconv.Atoi(args[4])), args[5], args[6]
	}
	return call
}

func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Must[T any](value T, err error) T {
	Check(err)
	return value
}
