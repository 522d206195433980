import java.util.Arrays;
import kafka.Kafka;
import kafka.tools.StorageTool;

/** `kafka-storage format` and then `kafka-server-start`, for the price of one JVM. */
public final class FormatAndStart {
  /** The arguments are the properties file, then those of the format command. */
  public static void main(String[] args) {
    int exitCode = StorageTool.execute(Arrays.copyOfRange(args, 1, args.length), System.err);
    if (exitCode != 0) System.exit(exitCode);
    Kafka.main(new String[] {args[0]});
  }
}
