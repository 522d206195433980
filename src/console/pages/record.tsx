import { formatBytes } from '../../config/units.ts';
import { printable } from '../../platform/logger.ts';
import type { RecordLine } from '../../reports/console/jobs.ts';
import { counted } from '../../reports/words.ts';
import { useReport } from '../api.ts';
import { stampOf } from '../format.ts';
import { linkTo } from '../location.ts';
import { Panel } from '../parts/controls.tsx';
import { type Format, PayloadBlock, PayloadLine } from '../parts/payload.tsx';
import { Empty, Loaded, Prose } from '../parts/states.tsx';

const KINDS = {
  aborted: ['aborted', 'bad'],
  unstable: ['not yet stable', 'warn'],
  'commit-marker': ['commit marker', ''],
  'abort-marker': ['abort marker', ''],
  control: ['control record', ''],
};

export const isMarker = ({ kind }: RecordLine): boolean => kind.endsWith('marker');

export function KindChip({ kind }: { kind: RecordLine['kind'] }) {
  return kind === 'record' ? null : <span class={`chip ${KINDS[kind][1]}`}>{KINDS[kind][0]}</span>;
}

interface RecordProps {
  place: { topic: string; partition: string; offset: string };
  format: Format;
}

export function RecordPanel({ place, format }: RecordProps) {
  const asking = useReport('records', { ...place, opened: 1 }, { isStill: true });
  return (
    <Panel title={`Offset ${place.offset}`} closing={{ record: null }}>
      <Loaded from={asking}>
        {({ records: [record], problem }) =>
          record ? (
            <>
              <p class="block named muted">
                {stampOf(record.timestamp)} UTC <KindChip kind={record.kind} />
                <a class="last" href={linkTo(['topics', place.topic, place.partition], { segment: record.offset })}>
                  See its segment
                </a>
              </p>
              {(['key', 'value'] as const).map((field) => (
                <div key={field} class="block">
                  <h3>
                    {field === 'key' ? 'Key' : 'Value'}{' '}
                    <small>{record[field] && formatBytes(record[field].sizeBytes)}</small>
                  </h3>
                  <PayloadBlock of={record[field]} format={field === 'key' && format === 'json' ? 'auto' : format} />
                </div>
              ))}
              {record.headerCount > 0 && (
                <div class="block">
                  <h3>Headers</h3>
                  <dl class="headers">
                    {record.headers.map(({ name, value }, index) => (
                      <div key={index}>
                        <dt class="data">{printable(name)}</dt>
                        <dd>
                          <PayloadLine of={value} format={format} />
                        </dd>
                      </div>
                    ))}
                  </dl>
                  {record.headerCount > record.headers.length && (
                    <p class="aside">
                      {counted(record.headerCount - record.headers.length, 'more header')} did not fit.
                    </p>
                  )}
                </div>
              )}
            </>
          ) : (
            <Empty title="No record has this offset">
              <Prose
                text={problem ?? 'Retention or the cleaner has removed it, or it is yet to be written. Choose another.'}
              />
            </Empty>
          )
        }
      </Loaded>
    </Panel>
  );
}
