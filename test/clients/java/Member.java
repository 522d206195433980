import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Member TOPIC LOCK_FOLDER SETTING=VALUE...: consumes in a group until a byte comes on standard input.
 *
 * It holds a file lock for each partition that it owns. The system frees the locks of a killed process, so a lock that
 * is taken proves that two living members own one partition, without comparing clocks.
 *
 * With a setting `commit.on.revoke`, it commits before it gives up a partition.
 *
 * It prints `owns COUNT`, `read PARTITION OFFSET` and `conflict PARTITION`.
 */
public final class Member implements ConsumerRebalanceListener {
  private final Path folder;
  private final Runnable beforeHandover;
  private final Map<TopicPartition, FileChannel> owned = new HashMap<>();

  private Member(Path folder, Runnable beforeHandover) {
    this.folder = folder;
    this.beforeHandover = beforeHandover;
  }

  public static void main(String[] args) throws Exception {
    Map<String, Object> settings = new HashMap<>();
    for (String pair : List.of(args).subList(2, args.length)) settings.put(pair.split("=")[0], pair.split("=")[1]);
    try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
      Runnable beforeHandover = settings.containsKey("commit.on.revoke") ? consumer::commitSync : () -> {};
      consumer.subscribe(List.of(args[0]), new Member(Path.of(args[1]), beforeHandover));
      while (System.in.available() == 0) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          System.out.println("read " + record.partition() + " " + record.offset());
        }
      }
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    try {
      for (TopicPartition partition : partitions) {
        Path path = folder.resolve(partition + ".lock");
        FileChannel file = FileChannel.open(path, StandardOpenOption.CREATE, StandardOpenOption.WRITE);
        if (file.tryLock() == null) System.out.println("conflict " + partition.partition());
        owned.put(partition, file);
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    System.out.println("owns " + owned.size());
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    beforeHandover.run();
    try {
      // A slow handover, which gives a coordinator that does not wait for it the time to be caught.
      Thread.sleep(700);
      for (TopicPartition partition : partitions) owned.remove(partition).close();
    } catch (IOException | InterruptedException error) {
      throw new IllegalStateException(error);
    }
    System.out.println("owns " + owned.size());
  }
}
