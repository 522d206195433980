// The methods and fields of etcd's v3 API that Klamm uses. Protocol Buffers skips the fields that are not named here.
import type * as Protobuf from 'protobufjs';
import { loadPackage } from '../../platform/lazy.ts';

const { root } = loadPackage<typeof Protobuf>('protobufjs').parse(`
  syntax = "proto3";
  service Auth { rpc Authenticate(User) returns (Token); }
  service KV {
    rpc Txn(TxnRequest) returns (TxnResponse);
    rpc Compact(CompactionRequest) returns (Empty);
  }
  service Lease {
    rpc LeaseGrant(LeaseGrantRequest) returns (LeaseResponse);
    rpc LeaseRevoke(LeaseId) returns (Empty);
    rpc LeaseKeepAlive(stream LeaseId) returns (stream LeaseResponse);
  }
  service Maintenance { rpc Status(Empty) returns (StatusResponse); }
  service Watch { rpc Watch(stream WatchRequest) returns (stream WatchResponse); }

  message Empty {}
  message User { string name = 1; string password = 2; }
  message Token { string token = 2; }
  message KeyRange { bytes key = 1; bytes rangeEnd = 2; }
  message RangeRequest { bytes key = 1; bytes rangeEnd = 2; int64 limit = 3; }
  message PutRequest { bytes key = 1; bytes value = 2; int64 lease = 3; }
  message RequestOp { oneof request { RangeRequest range = 1; PutRequest put = 2; KeyRange deleteRange = 3; } }
  enum CompareTarget { VERSION = 0; CREATE = 1; VALUE = 3; }
  // Field 1 is the operator, whose default is equality.
  message Compare { CompareTarget target = 2; bytes key = 3; oneof operand { int64 createRevision = 5; bytes value = 7; } }
  message TxnRequest { repeated Compare compare = 1; repeated RequestOp success = 2; }
  message KeyValue { bytes key = 1; int64 createRevision = 2; bytes value = 5; }
  message RangeResponse { repeated KeyValue kvs = 2; }
  message ResponseOp { RangeResponse range = 1; }
  message ResponseHeader { int64 revision = 3; }
  message TxnResponse { ResponseHeader header = 1; bool succeeded = 2; repeated ResponseOp responses = 3; }
  message CompactionRequest { int64 revision = 1; }
  message LeaseGrantRequest { int64 ttl = 1; }
  message LeaseId { int64 id = 1; }
  message LeaseResponse { int64 id = 2; int64 ttl = 3; }
  message StatusResponse { int64 dbSizeInUse = 9; int64 dbSizeQuota = 12; }
  message WatchRequest { KeyRange create = 1; }
  message WatchResponse { bool canceled = 4; }
`);

/** By method. An int64 arrives as a decimal string, since a lease's id does not fit in a number. */
export interface Responses {
  'Auth/Authenticate': { token: string };
  'KV/Txn': {
    header: { revision: string };
    succeeded: boolean;
    responses: { range: { kvs: { key: Buffer; createRevision: string; value: Buffer }[] } | null }[];
  };
  'KV/Compact': object;
  'Lease/LeaseGrant': { id: string };
  'Lease/LeaseRevoke': object;
  'Lease/LeaseKeepAlive': { ttl: string };
  'Maintenance/Status': { dbSizeInUse: string; dbSizeQuota: string };
  'Watch/Watch': { canceled: boolean };
}

export type Method = keyof Responses;

/** The first three arguments of a gRPC call. */
export function definitionOf<M extends Method>(
  method: M,
): [path: string, encode: (request: object) => Buffer, decode: (bytes: Buffer) => Responses[M]] {
  const { requestType, responseType } = root.lookup(method.split('/')) as Protobuf.Method;
  const [request, response] = [root.lookupType(requestType), root.lookupType(responseType)];
  return [
    `/etcdserverpb.${method}`,
    (fields) => request.encode(request.fromObject(fields)).finish() as Buffer,
    (bytes) => response.toObject(response.decode(bytes), { longs: String, defaults: true }) as Responses[M],
  ];
}
