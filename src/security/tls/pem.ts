const BLOCK = /-----BEGIN ([A-Z\d ]+)-----([\s\S]*?)-----END \1-----/g;

export function pemOf(label: string, der: Buffer): string {
  return `-----BEGIN ${label}-----\n${der.toString('base64').replace(/.{1,64}/g, '$&\n')}-----END ${label}-----\n`;
}

/** The blocks whose label ends so. In a properties file or a variable their line breaks may have become spaces. */
export function pemBlocks(text: string, labelEnd: 'CERTIFICATE' | 'PRIVATE KEY'): string[] {
  return [...text.matchAll(BLOCK)].flatMap(([whole, label = '', body = '']) => {
    if (!label.endsWith(labelEnd)) return [];
    // OpenSSL's older encryption has headers before the base64.
    if (body.includes('Proc-Type:')) return `${whole}\n`;
    return pemOf(label, Buffer.from(body.replaceAll('\\n', ''), 'base64'));
  });
}
