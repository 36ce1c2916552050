/** For examples that listen on loopback only. The name is checked because another site can point its own at 127.0.0.1. */
export const authorize = ({ hostname }) => ['127.0.0.1', 'localhost'].includes(hostname) && 'write'
