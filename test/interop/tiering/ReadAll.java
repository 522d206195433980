import java.security.MessageDigest;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** ADDRESS TOPIC TIME...: prints the digest of a partition's values from offset 0, and then the offset for each time. */
public final class ReadAll {
  public static void main(String[] args) throws Exception {
    var partition = new TopicPartition(args[1], 0);
    Map<String, Object> settings =
        Map.of("bootstrap.servers", args[0], "auto.offset.reset", "none", "isolation.level", "read_committed");
    try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      consumer.assign(List.of(partition));
      consumer.seek(partition, 0);
      long end = consumer.endOffsets(List.of(partition)).get(partition);
      var digest = MessageDigest.getInstance("SHA-256");
      while (consumer.position(partition) < end) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          digest.update(record.value());
          digest.update((byte) '\n');
        }
      }
      System.out.println(HexFormat.of().formatHex(digest.digest()));
      for (int at = 2; at < args.length; at++) {
        System.out.println(consumer.offsetsForTimes(Map.of(partition, Long.valueOf(args[at]))).get(partition).offset());
      }
    }
  }
}
