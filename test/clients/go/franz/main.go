// franz-go. test/clients/programs.ts describes the command line.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	. "klamm/clients/contract"
)

var ctx = context.Background()

func records(topic string, keys []string, prefix string) (all []*kgo.Record) {
	for _, key := range keys {
		all = append(all, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(prefix + key)})
	}
	return all
}

func read(poll func(context.Context) kgo.Fetches, count int) (values []string) {
	for len(values) < count {
		fetches := poll(ctx)
		Check(fetches.Err())
		for _, record := range fetches.Records() {
			fmt.Println(string(record.Value))
			values = append(values, string(record.Value))
		}
	}
	return values
}

func main() {
	call := Parse()
	options := []kgo.Opt{kgo.SeedBrokers(call.Address)}
	if call.Action != "produce" {
		options = append(options, kgo.ConsumerGroup(call.Group), kgo.ConsumeTopics(call.Topic))
	}
	if call.Protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	if call.Mode == "read_committed" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}

	switch call.Action {
	case "produce":
		client := Must(kgo.NewClient(options...))
		defer client.Close()
		Check(client.ProduceSync(ctx, records(call.Topic, call.Values, "")...).FirstErr())
	case "consume":
		client := Must(kgo.NewClient(options...))
		defer client.Close()
		read(client.PollFetches, call.Count)
		Check(client.CommitUncommittedOffsets(ctx))
	case "copy":
		session := Must(kgo.NewGroupTransactSession(append(options, kgo.TransactionalID(call.Group))...))
		defer session.Close()
		values := read(session.PollFetches, call.Count)
		Check(session.Begin())
		Check(session.ProduceSync(ctx, records(call.Topic+"-copy", values, call.Mode+"-")...).FirstErr())
		commits := call.Mode == "commit"
		if Must(session.End(ctx, kgo.TransactionEndTry(commits))) != commits {
			log.Fatal("The transaction was aborted")
		}
	}
}
