<?xml version="1.0" encoding="UTF-8"?>
<!-- One name node and one data node on loopback. scripts/cluster fills in the folder and the ports. -->
<configuration>
  <property><name>hadoop.tmp.dir</name><value>${home}</value></property>
  <property><name>dfs.replication</name><value>1</value></property>
  <property><name>dfs.namenode.safemode.extension</name><value>0</value></property>

  <!-- Every address that is left out would listen on all interfaces. -->
  <property><name>fs.defaultFS</name><value>hdfs://127.0.0.1:${namenode}</value></property>
  <property><name>dfs.namenode.http-address</name><value>127.0.0.1:${webhdfs}</value></property>
  <property><name>dfs.datanode.hostname</name><value>127.0.0.1</value></property>
  <property><name>dfs.datanode.address</name><value>127.0.0.1:${datanode}</value></property>
  <property><name>dfs.datanode.http.address</name><value>127.0.0.1:${datanode_http}</value></property>
  <property><name>dfs.datanode.ipc.address</name><value>127.0.0.1:${datanode_ipc}</value></property>
</configuration>
