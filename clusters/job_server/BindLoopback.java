import java.io.File;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import net.bytebuddy.ByteBuddy;
import net.bytebuddy.asm.Advice;
import net.bytebuddy.matcher.ElementMatchers;
import org.apache.beam.vendor.grpc.v1p69p0.io.grpc.netty.NettyServerBuilder;

/**
 * Writes a copy of the job server's jar whose gRPC servers listen on loopback only.
 *
 * <p>Beam opens each of them, in the job server and in task managers, with {@code forPort}. That
 * listens on every interface whatever host was asked for, and no option changes it.
 *
 * <p>Usage: {@code java -cp IN.jar BindLoopback.java IN.jar OUT.jar}
 */
public class BindLoopback {
  public static void main(String[] jars) throws Exception {
    new ByteBuddy()
        .decorate(NettyServerBuilder.class)
        .visit(Advice.to(BindLoopback.class).on(ElementMatchers.named("forPort")))
        .make()
        .inject(new File(jars[0]), new File(jars[1]));
  }

  @Advice.OnMethodExit
  static void onLoopback(
      @Advice.Argument(0) int port, @Advice.Return(readOnly = false) NettyServerBuilder builder) {
    builder =
        NettyServerBuilder.forAddress(new InetSocketAddress(InetAddress.getLoopbackAddress(), port));
  }
}
