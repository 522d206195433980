import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Runs HDFS on loopback in the given folder, and prints its WebHDFS port. It ends with its standard input. */
public class MiniHdfs {
  public static void main(String[] args) throws Exception {
    Configuration conf = new Configuration();
    // Small, so that a short test meets paging, and reads that cross blocks.
    conf.set("dfs.ls.limit", "20");
    conf.set("dfs.blocksize", "4194304");
    conf.set("dfs.webhdfs.rest-csrf.enabled", "true");
    conf.set("dfs.webhdfs.rest-csrf.browser-useragents-regex", ".*");
    MiniDFSCluster cluster = new MiniDFSCluster.Builder(conf, new File(args[0])).numDataNodes(1).build();
    cluster.waitActive();
    System.out.println("port " + cluster.getNameNode().getHttpAddress().getPort());
    System.in.read();
    Runtime.getRuntime().halt(0);
  }
}
