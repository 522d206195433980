const NOW_MS = Date.now();
const NONE = { key: null, keyBase64: null, value: null, valueBase64: null };

/** Lines of an export of three partitions, with all that a copy could lose. */
export const oddRecords = (topic: string) =>
  [
    { partition: 0, offset: 0, key: 'plain', value: 'é \u2028 \u0000 "\n\ufffd' },
    { partition: 0, offset: 1, key: '', value: '' },
    { partition: 0, offset: 2, key: 'gone' },
    { partition: 2, offset: 0, keyBase64: '/wA=', valueBase64: 'AAEC/w==' },
    {
      partition: 2,
      offset: 1,
      value: '\ufeffbom',
      headers: [
        { key: 'twice', value: '1' },
        { key: 'twice', valueBase64: '/g==' },
        { key: 'null' },
        { key: '', value: '' },
        { keyBase64: '/w==', value: 'odd name' },
      ],
    },
  ].map(({ headers = [], ...record }, index) => ({
    topic,
    timestamp: NOW_MS - 1001 * index,
    ...NONE,
    ...record,
    headers: headers.map((header) => ({ ...NONE, ...header })),
  }));
