import type { ComponentChildren } from 'preact';

export interface Column<Row> {
  readonly title: string;
  /** `number` is set to the right, `wide` takes the room that is left, and `minor` goes where room is short. */
  readonly kind?: string;
  cell(row: Row): ComponentChildren;
}

interface Props<Row> {
  label: string;
  columns: readonly (Column<Row> | false)[];
  rows: readonly Row[];
  keyOf(row: Row): string | number;
  isCurrent?(row: Row): boolean;
}

/** A click anywhere in a row follows its first link, unless it ends a selection. */
function followRow({ target, currentTarget }: MouseEvent): void {
  if ((target as Element).closest('a') || getSelection()?.toString()) return;
  (currentTarget as Element).querySelector('a')?.click();
}

export function Table<Row>({ label, columns, rows, keyOf, isCurrent }: Props<Row>) {
  const shown = columns.filter((column) => column !== false);
  return (
    <div class="scroller">
      <table aria-label={label}>
        <thead>
          <tr>
            {shown.map(({ title, kind }) => (
              <th key={title} scope="col" class={kind}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)} aria-current={isCurrent?.(row) ? 'true' : undefined} onClick={followRow}>
              {shown.map(({ title, kind, cell }) => (
                <td key={title} class={kind}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
