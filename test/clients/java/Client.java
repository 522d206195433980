import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's own client. test/clients/programs.ts describes the command line. */
public final class Client {
  public static void main(String[] args) throws Exception {
    String action = args[0], address = args[1], topic = args[2];
    if (action.equals("produce")) {
      try (var producer = producer(Map.of("bootstrap.servers", address))) {
        send(producer, topic, List.of(args).subList(3, args.length), "");
      }
      return;
    }

    String group = args[3], protocol = args[5], mode = args[6];
    Map<String, Object> settings =
        new HashMap<>(Map.of("bootstrap.servers", address, "group.id", group, "auto.offset.reset", "earliest"));
    if (protocol.equals("consumer")) settings.put("group.protocol", protocol);
    if (mode.equals("read_committed")) settings.put("isolation.level", mode);
    if (action.equals("copy")) settings.put("enable.auto.commit", false);
    try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(topic));
      List<String> values = new ArrayList<>();
      Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
      while (values.size() < Integer.parseInt(args[4])) {
        var records = consumer.poll(Duration.ofMillis(200));
        for (ConsumerRecord<String, String> record : records) values.add(record.value());
        offsets.putAll(records.nextOffsets());
      }
      values.forEach(System.out::println);
      if (action.equals("consume")) return;

      try (var producer = producer(Map.of("bootstrap.servers", address, "transactional.id", group))) {
        producer.initTransactions();
        producer.beginTransaction();
        send(producer, topic + "-copy", values, mode + "-");
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
        if (mode.equals("commit")) producer.commitTransaction();
        else producer.abortTransaction();
      }
    }
  }

  private static KafkaProducer<String, String> producer(Map<String, Object> settings) {
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  private static void send(KafkaProducer<String, String> producer, String topic, List<String> keys, String prefix)
      throws Exception {
    List<Future<?>> answers = new ArrayList<>();
    for (String key : keys) answers.add(producer.send(new ProducerRecord<>(topic, key, prefix + key)));
    for (Future<?> answer : answers) answer.get();
  }
}
