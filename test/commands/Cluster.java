import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;

/** Several Kafka nodes in one JVM. Each line of input is `start FILE` or `stop FILE`, and is answered with a line. */
public final class Cluster {
  public static void main(String[] args) throws Exception {
    Map<String, KafkaRaftServer> nodes = new HashMap<>();
    BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = orders.readLine()) != null; System.out.println("done")) {
      String file = line.substring(line.indexOf(' ') + 1);
      if (line.startsWith("stop")) {
        nodes.get(file).shutdown();
        nodes.get(file).awaitShutdown();
        continue;
      }
      StorageTool.execute(new String[] {"format", "-c", file, "-t", args[0], "--ignore-formatted"}, System.err);
      nodes.put(file, new KafkaRaftServer(KafkaConfig.fromProps(Utils.loadProps(file), false), Time.SYSTEM));
      nodes.get(file).startup();
    }
    Runtime.getRuntime().halt(0);
  }
}
