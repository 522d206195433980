// sarama. test/clients/programs.ts describes the command line.
package main

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"

	. "klamm/clients/contract"
)

func messages(topic string, keys []string, prefix string) (all []*sarama.ProducerMessage) {
	for _, key := range keys {
		value := sarama.StringEncoder(prefix + key)
		all = append(all, &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(key), Value: value})
	}
	return all
}

// Gathers the messages of every claim in one channel.
type handler struct {
	marks    bool
	received chan *sarama.ConsumerMessage
}

func (handler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (handler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if h.marks {
			session.MarkMessage(message, "")
		}
		select {
		case h.received <- message:
		case <-session.Context().Done():
		}
	}
	return nil
}

func copyAll(call Call, config *sarama.Config, values []string, last map[int32]*sarama.ConsumerMessage) {
	// sarama refuses a transactional id without the other three.
	config.Producer.Transaction.ID = call.Group
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	producer := Must(sarama.NewSyncProducer([]string{call.Address}, config))
	Check(producer.BeginTxn())
	Check(producer.SendMessages(messages(call.Topic+"-copy", values, call.Mode+"-")))
	for _, message := range last {
		Check(producer.AddMessageToTxn(message, call.Group, nil))
	}
	if call.Mode == "commit" {
		Check(producer.CommitTxn())
	} else {
		Check(producer.AbortTxn())
	}
	Check(producer.Close())
}

func main() {
	call := Parse()
	producing := sarama.NewConfig()
	producing.Producer.Return.Successes = true
	if call.Action == "produce" {
		producer := Must(sarama.NewSyncProducer([]string{call.Address}, producing))
		Check(producer.SendMessages(messages(call.Topic, call.Values, "")))
		Check(producer.Close())
		return
	}

	consuming := sarama.NewConfig()
	consuming.Consumer.Offsets.Initial = sarama.OffsetOldest
	if call.Mode == "read_committed" {
		consuming.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	group := Must(sarama.NewConsumerGroup([]string{call.Address}, call.Group, consuming))
	claims := handler{call.Action == "consume", make(chan *sarama.ConsumerMessage)}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		for ctx.Err() == nil {
			Check(group.Consume(ctx, []string{call.Topic}, claims))
		}
		close(ended)
	}()

	var values []string
	last := map[int32]*sarama.ConsumerMessage{}
	for len(values) < call.Count {
		message := <-claims.received
		fmt.Println(string(message.Value))
		values = append(values, string(message.Value))
		last[message.Partition] = message
	}
	if call.Action == "copy" {
		copyAll(call, producing, values, last)
	}
	cancel()
	<-ended
	Check(group.Close())
}
