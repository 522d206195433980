import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Clients that live through every swap. One writes 0, 1, 2... to `input` and `latest`. A classic group copies `input`
 * to `middle`, and a group of the consumer protocol copies that to `output`, both in transactions.
 *
 * A line on standard input ends the writing, and the answer is how many numbers were acknowledged.
 */
public final class Pipeline {
  private static volatile Exception failure;

  public static void main(String[] args) throws Exception {
    new Thread(() -> copy(args[0], "classic", "input", "middle")).start();
    new Thread(() -> copy(args[0], "consumer", "middle", "output")).start();
    int count = 0;
    try (var producer = producer(common(args[0]))) {
      for (; System.in.available() == 0; count++) {
        for (String topic : List.of("input", "latest")) {
          var record = new ProducerRecord<>(topic, "k" + count % 10, "" + count);
          producer.send(record, (metadata, error) -> failure = error == null ? failure : error);
        }
        Thread.sleep(20);
      }
    }
    System.out.println(failure == null ? "" + count : failure);
  }

  private static Map<String, Object> common(String address) {
    return new HashMap<>(
        Map.of("bootstrap.servers", address, "reconnect.backoff.max.ms", 200, "retry.backoff.max.ms", 200));
  }

  private static KafkaProducer<String, String> producer(Map<String, Object> settings) {
    settings.putAll(Map.of("delivery.timeout.ms", 600_000, "max.block.ms", 600_000, "batch.size", 300));
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  /** After an error it begins again with new clients, as an application would. */
  private static void copy(String address, String protocol, String from, String to) {
    var reading = common(address);
    reading.putAll(Map.of("group.id", protocol, "group.protocol", protocol, "enable.auto.commit", false));
    reading.putAll(Map.of("auto.offset.reset", "earliest", "isolation.level", "read_committed"));
    var writing = common(address);
    writing.put("transactional.id", protocol);
    for (int attempt = 0; attempt < 20; attempt++) {
      try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
          var producer = producer(writing)) {
        producer.initTransactions();
        consumer.subscribe(List.of(from));
        for (int round = 1; ; round++) copyOnce(consumer, producer, to, round % 4 == 0);
      } catch (KafkaException error) {
        System.err.println("The " + protocol + " copier begins again: " + error);
      }
    }
  }

  /** An abort goes back to the committed offsets, so a wrong one shows as a loss or a repeat. */
  private static void copyOnce(
      KafkaConsumer<String, String> consumer, KafkaProducer<String, String> producer, String to, boolean aborts) {
    var records = consumer.poll(Duration.ofMillis(200));
    if (records.isEmpty()) return;
    producer.beginTransaction();
    for (var record : records) producer.send(new ProducerRecord<>(to, record.key(), record.value()));
    producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
    if (!aborts) {
      producer.commitTransaction();
      return;
    }
    producer.flush();
    producer.abortTransaction();
    consumer.committed(consumer.assignment())
        .forEach((partition, committed) -> consumer.seek(partition, committed == null ? 0 : committed.offset()));
  }
}
