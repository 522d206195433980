import { KlammError } from '../platform/errors.ts';

/** A broker config that cannot stand. It carries the config's name, so that the loader can say where it was set. */
export class ConfigError extends KlammError {
  readonly setting: string;

  constructor(setting: string, message: string) {
    super('KLAMM_BAD_SETTING', message);
    this.setting = setting;
  }
}
