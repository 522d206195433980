package klamm;

import io.apicurio.common.apps.config.DynamicConfigPropertyList;
import java.util.List;
import javax.enterprise.inject.Produces;
import javax.inject.Singleton;

/** No setting of this registry can change while it runs. */
public class NoDynamicConfigs {
  @Produces
  @Singleton
  DynamicConfigPropertyList list() {
    return new DynamicConfigPropertyList(List.of());
  }
}
