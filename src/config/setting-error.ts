import { KlammError } from '../platform/errors.ts';

/** A broker setting that cannot stand. It carries the setting's name, so that the loader can say where it was set. */
export class SettingError extends KlammError {
  readonly setting: string;

  constructor(setting: string, message: string) {
    super('KLAMM_BAD_SETTING', message);
    this.setting = setting;
  }
}
