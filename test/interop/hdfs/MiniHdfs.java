import java.io.BufferedReader;
import java.io.File;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;

/**
 * Runs HDFS with two name nodes on loopback in the given folder, writes a client's hdfs-site.xml there, and prints the
 * WebHDFS ports. Each line of its standard input makes the other name node active, and it ends with that input.
 */
public class MiniHdfs {
  public static void main(String[] args) throws Exception {
    Configuration conf = new Configuration();
    // Small, so that a short test meets paging, and reads that cross blocks.
    conf.set("dfs.ls.limit", "20");
    conf.set("dfs.blocksize", "4194304");
    conf.set("dfs.webhdfs.rest-csrf.enabled", "true");
    conf.set("dfs.webhdfs.rest-csrf.browser-useragents-regex", ".*");
    // HttpFS acts for its users.
    conf.set("hadoop.proxyuser.klamm.hosts", "127.0.0.1");
    conf.set("hadoop.proxyuser.klamm.users", "*");
    conf.set("dfs.client.failover.proxy.provider.minidfs-ns",
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
    MiniDFSCluster cluster = new MiniDFSCluster.Builder(conf, new File(args[0], "data"))
        .nnTopology(MiniDFSNNTopology.simpleHATopology()).numDataNodes(1).build();
    cluster.waitActive();
    cluster.transitionToActive(0);

    Configuration client = new Configuration(false);
    client.set("fs.defaultFS", "hdfs://minidfs-ns");
    client.set("dfs.replication", "1");
    cluster.getConfiguration(0).getValByRegex("^dfs\\.(nameservices|ha\\.namenodes|namenode\\.rpc-address\\.|client\\.failover\\.proxy)")
        .forEach(client::set);
    try (OutputStream file = new FileOutputStream(new File(args[0], "hdfs-site.xml"))) {
      client.writeXml(file);
    }
    System.out.println("ports " + cluster.getNameNode(0).getHttpAddress().getPort() + " "
        + cluster.getNameNode(1).getHttpAddress().getPort());

    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (int failovers = 1; input.readLine() != null; failovers++) {
      cluster.transitionToStandby((failovers + 1) % 2);
      cluster.transitionToActive(failovers % 2);
      System.out.println("failover " + failovers);
    }
    Runtime.getRuntime().halt(0);
  }
}
