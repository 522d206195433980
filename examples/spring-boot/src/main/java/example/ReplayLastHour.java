package example;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.springframework.boot.CommandLineRunner;
import org.springframework.core.annotation.Order;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.stereotype.Component;

/** Prints the orders of the last hour. It assigns itself the partitions, so it needs no consumer group. */
@Component
@Order(2)
class ReplayLastHour implements CommandLineRunner {
  private final ConsumerFactory<String, String> consumers;

  ReplayLastHour(ConsumerFactory<String, String> consumers) {
    this.consumers = consumers;
  }

  @Override
  public void run(String... args) {
    try (Consumer<String, String> consumer = consumers.createConsumer()) {
      List<TopicPartition> partitions = consumer.partitionsFor(OrdersApplication.ORDERS).stream()
          .map(info -> new TopicPartition(info.topic(), info.partition()))
          .toList();
      consumer.assign(partitions);

      long anHourAgo = Instant.now().minus(Duration.ofHours(1)).toEpochMilli();
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      // A partition with nothing that recent answers null.
      consumer.offsetsForTimes(partitions.stream().collect(Collectors.toMap(partition -> partition, __ -> anHourAgo)))
          .forEach((partition, found) -> consumer.seek(partition, found == null ? ends.get(partition) : found.offset()));

      while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(200))) {
          System.out.printf(
              "%s-%d@%d %s: %s%n", record.topic(), record.partition(), record.offset(), record.key(), record.value());
        }
      }
    }
  }
}
