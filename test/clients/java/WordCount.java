import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.StateRestoreListener;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * WordCount SETTING=VALUE...: counts the words of the topic `lines` into the topic `counts`, until it is killed.
 *
 * It prints `restored COUNT` for each partition of the store that it has read back from the changelog.
 */
public final class WordCount implements StateRestoreListener {
  public static void main(String[] args) {
    Properties settings = new Properties();
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    for (String pair : args) settings.put(pair.split("=")[0], pair.split("=")[1]);

    // Short segments, so that the cleaner works on the changelog all through the run.
    var store = Materialized.<String, Long, KeyValueStore<Bytes, byte[]>>as("store")
        .withLoggingEnabled(Map.of("segment.ms", "1000", "min.cleanable.dirty.ratio", "0.01"));
    StreamsBuilder builder = new StreamsBuilder();
    builder.<String, String>stream("lines")
        .flatMapValues(line -> List.of(line.split(" ")))
        .groupBy((key, word) -> word)
        .count(store)
        .toStream()
        .mapValues(count -> count.toString())
        .to("counts");

    KafkaStreams streams = new KafkaStreams(builder.build(), settings);
    streams.setGlobalStateRestoreListener(new WordCount());
    streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
    streams.start();
  }

  @Override
  public void onRestoreStart(TopicPartition partition, String store, long startOffset, long endOffset) {}

  @Override
  public void onBatchRestored(TopicPartition partition, String store, long endOffset, long count) {}

  @Override
  public void onRestoreEnd(TopicPartition partition, String store, long count) {
    System.out.println("restored " + count);
  }
}
