import { useIsCluster, useReport } from '../api.ts';
import { Chart, type Sample } from './chart.tsx';
import { Caveats } from './states.tsx';

const EVERY_MS = 2000;
const DISK_LINES = [
  ['local', 'closed'],
  ['remote', 'remote'],
] as const;
const TRAFFIC_LINES = [
  ['in', 'active'],
  ['out', 'dirty'],
] as const;

/** The last hour of one broker, or else of all together. */
export function HistoryCharts({ broker }: { broker?: string | null }) {
  const { report, failure } = useReport('history', { broker }, { atLeastMs: EVERY_MS });
  const samples = report?.samples ?? [];
  const isTiered = samples.some(([, , remoteBytes]) => remoteBytes > 0);
  const isCluster = useIsCluster();
  const whose = broker ? ` of broker ${broker}` : isCluster ? ' of all brokers' : '';
  return (
    <>
      <div class="pair">
        <Chart title={`Disk${whose}`} lines={DISK_LINES.slice(0, isTiered ? 2 : 1)} samples={samples} isLive />
        <Chart
          title={`Throughput${whose}`}
          lines={TRAFFIC_LINES}
          samples={samples.map(([atMs, , , ...rates]): Sample => [atMs, ...rates])}
          unit="/s"
          isLive
        />
      </div>
      <Caveats of={report ?? (failure && { caveats: [`There is no history. ${failure.message}`] })} />
    </>
  );
}
