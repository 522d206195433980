// The benchmark's exactly-once pipeline: pipeline ADDRESS FROM TO COUNT RECORDS_PER_TRANSACTION
//
// It copies COUNT records in a group named TO. Each copy has its value in capitals, and its source as its key.
// It prints the seconds that this took, and the number of transactions.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "klamm/clients/contract"
)

const timeout = 3 * time.Minute

func main() {
	address, from, to := os.Args[1], os.Args[2], os.Args[3]
	count, perTransaction := Must(strconv.Atoi(os.Args[4])), Must(strconv.Atoi(os.Args[5]))
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	session := Must(kgo.NewGroupTransactSession(
		kgo.SeedBrokers(address),
		kgo.ConsumerGroup(to),
		kgo.ConsumeTopics(from),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A partition that has been read to its end must not hold up the fetch for the others.
		kgo.FetchMaxWait(10*time.Millisecond),
		kgo.TransactionalID(to),
		kgo.DefaultProduceTopic(to),
	))
	defer session.Close()

	transact := func(end kgo.TransactionEndTry) int {
		fetches := session.PollRecords(ctx, perTransaction)
		Check(fetches.Err())
		var copies []*kgo.Record
		for _, record := range fetches.Records() {
			source := fmt.Appendf(nil, "%d:%d", record.Partition, record.Offset)
			copies = append(copies, &kgo.Record{Key: source, Value: bytes.ToUpper(record.Value)})
		}
		Check(session.Begin())
		Check(session.ProduceSync(ctx, copies...).FirstErr())
		if Must(session.End(ctx, end)) != bool(end) {
			log.Fatal("The transaction was aborted")
		}
		return len(copies)
	}

	// This leaves copies that a reader must not see. It also keeps joining the group out of the time.
	transact(kgo.TryAbort)
	start := time.Now()
	transactions := 0
	for copied := 0; copied < count; transactions++ {
		copied += transact(kgo.TryCommit)
	}
	fmt.Println(time.Since(start).Seconds(), transactions)
}
