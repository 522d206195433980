import type { ComponentChildren } from 'preact';
import { useEffect } from 'preact/hooks';
import { printable } from '../../platform/logger.ts';
import { linkTo } from '../location.ts';

type Crumb = readonly [label: string, href: string];

interface Props {
  title: string;
  trail?: readonly Crumb[];
  lead?: ComponentChildren;
  children?: ComponentChildren;
}

export function Heading({ title, trail = [], lead, children }: Props) {
  useEffect(() => {
    document.title = `${printable(title)} · Klamm`;
  }, [title]);
  return (
    <div class="heading">
      <div>
        <h1>
          {trail.map(([label, href]) => (
            <a key={href} href={href}>
              {label}
            </a>
          ))}
          <bdi>{title}</bdi>
        </h1>
        {lead && <p class="lead">{lead}</p>}
      </div>
      {children}
    </div>
  );
}

export function TopicHeading({ topic, tab, partition }: { topic: string; tab: string; partition?: number }) {
  const tabs = [
    ['Segments', linkTo(['topics', topic])],
    ['Records', linkTo(['topics', topic, 'records'], { partition })],
    ['Configs', linkTo(['topics', topic, 'settings'])],
  ] as const;
  const trail: Crumb[] = [['Topics', linkTo([])]];
  if (partition !== undefined) trail.push([topic, tabs[0][1]]);
  return (
    <Heading title={partition === undefined ? topic : `Partition ${partition}`} trail={trail}>
      <nav class="switch" aria-label="Topic">
        {tabs.map(([label, href]) => (
          <a key={label} href={href} aria-current={label === tab ? 'page' : undefined}>
            {label}
          </a>
        ))}
      </nav>
    </Heading>
  );
}

/** Leaves out a figure that is null. */
export function Figures({ of, look = 'figures' }: { of: Readonly<Record<string, ComponentChildren>>; look?: string }) {
  return (
    <dl class={look}>
      {Object.entries(of).map(
        ([name, value]) =>
          value !== null && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
