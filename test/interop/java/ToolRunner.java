import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's command-line tools one after another in this JVM, as starting one costs more than most calls.
 *
 * A request is a line of NUL-separated fields: the files for standard input, output and error, the tool's class,
 * and its arguments. The answer is a line with the exit code.
 */
public final class ToolRunner {
  /** An Error, so that it passes the tools' own handlers. */
  private static final class Exited extends Error {}

  private static volatile Integer exitCode;

  public static void main(String[] args) throws Exception {
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    PrintStream answers = System.out;
    Exit.setExitProcedure(ToolRunner::exit);
    Exit.setHaltProcedure(ToolRunner::exit);
    Exit.setShutdownHookAdder((name, hook) -> {});
    for (String line; (line = requests.readLine()) != null; ) {
      answers.println(run(line.split("\0", -1)));
    }
    System.exit(0);
  }

  private static void exit(int code, String message) {
    if (exitCode == null) exitCode = code;
    // A process that has exited prints no more.
    System.out.close();
    System.err.close();
    throw new Exited();
  }

  private static int run(String[] fields) throws Exception {
    exitCode = null;
    try (InputStream in = new FileInputStream(fields[0]);
        PrintStream out = printTo(fields[1]);
        PrintStream err = printTo(fields[2])) {
      System.setIn(in);
      System.setOut(out);
      System.setErr(err);
      String[] arguments = Arrays.copyOfRange(fields, 4, fields.length);
      try {
        Class.forName(fields[3]).getMethod("main", String[].class).invoke(null, (Object) arguments);
      } catch (InvocationTargetException thrown) {
        if (exitCode == null) {
          thrown.getCause().printStackTrace();
          return 1;
        }
      }
    }
    return exitCode == null ? 0 : exitCode;
  }

  private static PrintStream printTo(String path) throws Exception {
    return new PrintStream(new BufferedOutputStream(new FileOutputStream(path)), false, StandardCharsets.UTF_8);
  }
}
